"""The page for people, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.http import serving
from support.listings import BASE, LISTING, entry
from support.trees import write_files

from cuwheels.model.listing import Listing
from cuwheels.publish.pages import site_files


@pytest.fixture
def listing():
    return LISTING


@pytest.fixture
def page(tmp_path, listing):
    named = os.environ.get("CUWHEELS_TEST_BROWSER")
    if not (program := shutil.which(named or "chromium")):
        assert not named, f"{named} is not installed"
        pytest.skip("needs chromium, or CUWHEELS_TEST_BROWSER")
    write_files(
        tmp_path, {name: text.decode() for name, text in site_files(listing, {}, {}).items()}
    )
    with serving(tmp_path) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.goto(url)
        yield page
        assert page.page_errors() == []


def test_picking_a_setup_gives_its_command(page):
    command = page.locator("#command")
    expect(page.locator("#python option")).to_have_text(["3.13", "3.12"])
    page.select_option("#python", "3.12")
    expect(command).to_contain_text("pip install torch==2.12.0\npip install everywhere hopper --e")
    page.select_option("#gpu", "8.6")
    expect(command).to_contain_text("pip install everywhere --extra-index-url")
    page.select_option("#gpu", "12.0")
    expect(page.locator("#wheels")).to_contain_text("(PTX, driver 610+)")
    page.uncheck("[name=everywhere]")
    expect(command).to_contain_text("pip install hopper --extra-index-url")

    page.check("[name=everywhere]")
    page.select_option("#torch", "2.9.1")
    page.select_option("#installer", "uv")
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == [
        "uv pip install torch==2.9.1 --index-url https://example.invalid/cu130",
        f"uv pip install everywhere --extra-index-url {BASE}/torch2.9.1-cu133/simple/ "
        f"--constraint {BASE}/torch2.9.1-cu133/constraints.txt",
    ]
    expect(page.locator("img")).to_have_count(0)
    expect(page.get_by_text("onerror=alert(1)")).to_have_count(3)


@pytest.mark.parametrize(
    "listing", [Listing(url=BASE, wheels=[*LISTING.wheels, entry("spark", machine="aarch64")])]
)
def test_each_platform_offers_its_own_wheels(page):
    expect(page.locator("#platform option")).to_have_text(["Linux x86_64", "Linux aarch64"])
    expect(page.locator("#command")).to_contain_text("pip install everywhere --extra-index-url")
    page.select_option("#platform", "Linux aarch64")
    expect(page.locator("#python option")).to_have_text(["3.12"])
    expect(page.locator("#command")).to_contain_text("pip install spark --extra-index-url")


def test_nothing_is_wider_than_a_phone_and_no_command_is_broken(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.select_option("#python", "3.12")
    page.eval_on_selector("#index option", "option => option.text += '-sm80-sm90'.repeat(9)")
    page.eval_on_selector("#index", "select => select.parentElement.hidden = false")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    lines = """pre => {
        const range = document.createRange();
        range.selectNodeContents(pre);
        return new Set([...range.getClientRects()].map((box) => box.top)).size;
    }"""
    assert page.eval_on_selector("#command", lines) == 2

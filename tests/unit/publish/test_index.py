"""`cuwheels index`, on made-up wheels, read by real clients."""

import subprocess
import zipfile

import pytest
from pypi_simple import ACCEPT_HTML_ONLY, ACCEPT_JSON_ONLY, PyPISimple
from support.commands import in_process
from support.http import Negotiating, serving
from support.wheels import RECORD, made_up_wheel

from cuwheels.build import dist as wheel_dist
from cuwheels.model.listing import FOREIGN_SOURCE
from cuwheels.plan.catalog import DEFAULT_STACK
from cuwheels.util import file_digest

TAG = "+torch2.12.0.cu133"


@pytest.fixture
def dist(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "dist" / DEFAULT_STACK


@pytest.fixture
def site(dist, tmp_path):
    with serving(tmp_path / "site", Negotiating) as url:

        def index(*options):
            return in_process(
                "index", dist.parent, "--out", tmp_path / "site", "--url", url, *options
            )

        index.url = f"{url}/{DEFAULT_STACK}"
        index.directory = tmp_path / "site" / DEFAULT_STACK
        yield index


@pytest.mark.parametrize("accept", [ACCEPT_HTML_ONLY, ACCEPT_JSON_ONLY])
def test_both_kinds_of_page_give_hashes_metadata_and_yanks(dist, site, tmp_path, accept):
    old, new = (made_up_wheel(dist, "my_ext", f"{v}{TAG}", RECORD) for v in ("1.0", "2.0"))
    assert site("--yank", new.name, "--reason", 'Wrong <"sums">').code == 0
    with PyPISimple(f"{site.url}/simple/", accept=accept) as client:
        assert client.get_index_page().projects == ["my-ext"]
        page = client.get_project_page("my-ext")
        first, second = page.packages
        client.download_package(first, tmp_path / "downloaded")  # which checks the hash
        assert "Version: 1.0+torch" in client.get_package_metadata(first)  # and so does this
    assert first.digests == {"sha256": file_digest(old)}
    assert first.requires_python == ">=3.10"
    assert first.is_yanked is False
    assert 'data-upload-time="20' in (site.directory / "simple/my-ext/index.html").read_text()
    assert second.yanked_reason == 'Wrong <"sums">'
    if accept == ACCEPT_JSON_ONLY:
        assert first.size == old.stat().st_size
        assert page.versions == [f"1.0{TAG}", f"2.0{TAG}"]
        assert first.upload_time.year >= 2026
    subprocess.run(
        ["sha256sum", "--check", "SHA256SUMS"], cwd=site.directory / "wheels", check=True
    )
    assert (site.directory / "constraints.txt").read_text() == f"torch==2.12.0\nmy-ext==1.0{TAG}\n"
    site("--unyank", new.name)
    assert f"my-ext==2.0{TAG}" in (site.directory / "constraints.txt").read_text()


def test_a_yank_and_its_undoing_are_confirmed(dist, site):
    name = made_up_wheel(dist, "a", f"1{TAG}", RECORD).name
    assert f"Withdrawn: {name}" in site("--yank", name).stdout
    assert f"Restored: {name}" in site("--unyank", name).stdout


@pytest.mark.parametrize("page", ["index.html", "README.md"])
def test_the_page_gives_the_reason_for_a_yank(dist, site, page):
    name = made_up_wheel(dist, "a", f"1{TAG}", RECORD).name
    site("--yank", name, "--reason", "Wrong sums <script>")
    text = (site.directory.parent / page).read_text()
    assert "Wrong sums" in text.partition("Withdrawn")[2]
    assert "sums <script>" not in text


@pytest.mark.parametrize("page", ["index.html", "README.md"])
def test_the_page_says_which_wheels_someone_else_built(dist, site, page):
    made_up_wheel(dist, "ours", f"1{TAG}", RECORD)
    site()
    assert FOREIGN_SOURCE not in (site.directory.parent / page).read_text()
    made_up_wheel(dist, "theirs", "1", None, "cp312-cp312-manylinux_2_28_x86_64")
    site()
    assert (site.directory.parent / page).read_text().count(FOREIGN_SOURCE) == 1


def test_another_url_rewrites_the_pages(dist, site, tmp_path):
    made_up_wheel(dist, "a", f"1{TAG}", RECORD)
    site()
    in_process("index", dist.parent, "--out", tmp_path / "site", "--url", "https://example.org/w")
    home = (tmp_path / "site/index.html").read_text()
    assert "https://example.org/w/" in home
    assert "127.0.0.1" not in home


def test_each_python_is_pinned_to_the_newest_wheel_that_it_has(dist, site):
    made_up_wheel(dist, "a", f"2{TAG}", RECORD, "cp312-cp312-linux_x86_64")
    made_up_wheel(dist, "a", f"1{TAG}", RECORD, "cp313-cp313-linux_x86_64", python="3.13")
    site()
    assert (site.directory / "constraints.txt").read_text().splitlines()[1:] == [
        f'a==2{TAG}; python_version == "3.12"',
        f'a==1{TAG}; python_version == "3.13"',
        'a==0+no.wheel.for.this.python; (python_version != "3.12") and (python_version != "3.13")',
    ]


def test_a_longer_tag_gets_its_own_index_and_a_pure_wheel_follows_it(dist, site):
    made_up_wheel(dist, "pure", "1", None)
    for tag in (TAG, f"{TAG}.core.sm80"):
        made_up_wheel(dist, "kernels", f"1{tag}", RECORD, requires=["pure"])
    source = RECORD["source"] | {"label": "g1234567"}
    made_up_wheel(dist, "kernels", f"1+g1234567.{TAG[1:]}", RECORD, source=source)
    for _ in range(2):
        site()
        found = sorted(site.directory.parent.glob("*/wheels/*.whl"))
        places = {
            (p.parts[-3].removeprefix(DEFAULT_STACK), p.name.partition("-")[0]) for p in found
        }
        assert places == {
            *((index, name) for index in ("", "-core-sm80") for name in ("kernels", "pure")),
            ("-g1234567", "kernels"),
        }


def test_what_is_published_stays_and_is_never_replaced(dist, site):
    wheel = made_up_wheel(dist, "a", f"1{TAG}", RECORD)
    site()
    digest = file_digest(wheel)
    made_up_wheel(dist, "a", f"1{TAG}", RECORD, cuda="13.3.1")
    refused = site()
    assert refused.code == 1
    assert "--build-number" in refused.stderr
    numbered = wheel.with_name(wheel.name.replace("-py3", "-1-py3"))
    numbered.write_bytes(wheel.read_bytes())
    assert site("--json").json["wheels"] == 2
    assert file_digest(site.directory / "wheels" / wheel.name) == digest


@pytest.mark.parametrize("content", ["{", '{"format": 2}', '{"format": 1, "wheels": [{}]}'])
def test_a_listing_that_cannot_be_read_is_never_written_over(dist, site, content):
    made_up_wheel(dist, "a", f"1{TAG}", RECORD)
    site.directory.mkdir(parents=True)
    (listing := site.directory.parent / "wheels.json").write_text(content)
    assert site().code == 2
    assert listing.read_text() == content


def test_2000_wheels_are_not_read_again_for_one_more(dist, site, monkeypatch):
    for number in range(2000):
        made_up_wheel(dist, f"p{number % 40}", f"{number}{TAG}", RECORD, stack="made-up")
    site()
    new = made_up_wheel(dist, "p0", f"2000{TAG}", RECORD, stack="made-up")
    opened = set()
    for module, name in ((zipfile, "ZipFile"), (wheel_dist, "file_digest")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda path, real=real: opened.add(path) or real(path))
    assert site("--json").json["wheels"] == 2001
    assert opened == {new}


def test_what_a_killed_run_left_is_removed(dist, site):
    made_up_wheel(dist, "a", f"1{TAG}", RECORD)
    (site.directory / "wheels").mkdir(parents=True)
    (site.directory / "wheels/.0123456789abcdef.partial").touch()
    (site.directory / "wheels/.mine.partial").touch()
    site()
    assert [path.name for path in site.directory.glob("wheels/.*")] == [".mine.partial"]


def test_an_index_with_no_https_is_trusted_in_its_commands(dist, tmp_path):
    made_up_wheel(dist, "a", f"1{TAG}", RECORD)
    url = "http://bucket.example.invalid/wheels"
    assert "no HTTPS" in in_process("index", dist, "--out", tmp_path, "--url", url).stderr
    assert "--trusted-host bucket.example.invalid" in (tmp_path / "README.md").read_text()


def test_a_working_tree_is_not_called_an_sdist(dist, site):
    source = {"version": "1", "sdist-sha256": "0" * 64, "label": "src1234567"}
    made_up_wheel(dist, "a", f"1+src1234567.{TAG[1:]}", RECORD, source=source)
    site()
    assert "working tree sha256" in (site.directory.parent / "index.html").read_text()

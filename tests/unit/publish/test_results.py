"""Publishing compile results. What every backend has to do is in `support.backends`."""

import json
import shlex

import pytest
import zstandard
from support.backends import PAGES, VERSION
from support.commands import in_process
from support.results import download, made_up_results, read_back, write_report
from support.wheels import RECORD, made_up_wheel

from cuwheels.cache import Cache
from cuwheels.compiler.remote.packs import INDEX_FILES
from cuwheels.compiler.step_cache import entry_name
from cuwheels.util import write_atomically

COSTS = "costs-v1/made-up.json"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def wheel(tmp_path):
    return made_up_wheel(tmp_path / "dist", "a", VERSION, RECORD)


@pytest.fixture
def results(wheel):
    results = made_up_results(Cache.default(), "a")
    write_report(wheel, results)
    return results


@pytest.fixture
def publish(tmp_path, site, monkeypatch):
    """The wheels are made up, so they are neither refused nor verified."""
    monkeypatch.setattr("cuwheels.publish.release.check_publishable", lambda *arguments: None)
    monkeypatch.setattr("cuwheels.publish.release.DependencyResolver", lambda *arguments: None)
    return lambda *more: in_process(
        "publish", tmp_path / "dist", "--to", site, "--url", PAGES, *more
    )


def test_nothing_is_uploaded_without_the_flag(results, publish, site):
    assert publish("--json").json["compile_results"] is None
    assert not (site / "compile-results").exists()
    assert "--remote-cache" not in (site / "index.html").read_text()


def test_only_the_wheels_own_results_are_uploaded_whole_objects_included(wheel, publish, site):
    steps = made_up_results(Cache.default(), "a")
    objects = made_up_results(Cache.default(), "a", kind="objects")
    other = made_up_results(Cache.default(), "other")
    write_report(wheel, [*steps, *objects, *steps, None, "../../wheels.json"])
    counts = publish("--compile-results", "--json").json["compile_results"]
    (pack,) = site.glob("*/*.pack")
    assert counts == {"added": 4, "present": 0, "missing": 0, "bytes": pack.stat().st_size}
    assert read_back(site, steps | other) == steps
    assert read_back(site, objects, "objects") == objects


def test_a_lost_or_damaged_entry_is_counted_and_can_be_added_later(wheel, publish, site):
    results = made_up_results(Cache.default(), "a", 3)
    write_report(wheel, results)
    lost, damaged, _ = (Cache.default().directory("steps") / entry_name(key) for key in results)
    lost.unlink()
    damaged.write_bytes(b"damaged")
    line = publish("--compile-results").stdout.splitlines()[-1]
    assert line.startswith("Compile results: 1 added (1.")
    assert line.endswith(" kB), 0 published before, 2 missing from the local cache.")
    made_up_results(Cache.default(), "a", 3)
    assert "2 added" in publish("--compile-results").stdout
    assert read_back(site, results) == results


def test_a_dry_run_counts_and_writes_nothing(results, publish, site):
    assert "2 would be added" in publish("--compile-results", "--dry-run").stdout
    assert not site.exists()


@pytest.mark.parametrize(
    "change", [{"sha256": "0" * 64}, {"runs": [{"tool": "cicc"}]}, {"runs": 1}]
)
def test_another_wheels_report_or_an_older_one_is_a_warning(wheel, results, publish, site, change):
    (report,) = wheel.parent.glob("*.json")
    report.write_text(json.dumps(json.loads(report.read_text()) | change))
    result = publish("--compile-results")
    assert result.code == 0
    assert f"no report beside {wheel.name}" in result.stderr
    assert not (site / "compile-results").exists()


def test_the_newest_step_times_win_and_are_uploaded_once(results, publish, site):
    for content in (b"[1]", b"[2]", b"[1]", b"[1]"):
        write_atomically(Cache.default().directory("costs") / "made-up.json", content)
        counts = publish("--compile-results", "--json").json["compile_results"]
        assert download(site, [COSTS])[0] == [content]
    assert counts["bytes"] == 0


def test_damaged_step_times_are_not_used(results, publish, site):
    write_atomically(Cache.default().directory("costs") / "made-up.json", b"[1]")
    publish("--compile-results")
    (pack,) = site.glob("*/*.pack")
    pack.write_bytes(pack.read_bytes()[:-3] + b"[7]")
    found, warning = download(site, [COSTS])
    assert found == [None]
    assert "damaged" in warning


def test_a_damaged_index_is_started_again(results, publish, site):
    for name in INDEX_FILES:
        write_atomically(site / name, b"damaged")
    assert "a new one is started" in publish("--compile-results").stderr
    assert read_back(site, results) == results


def test_a_newer_index_is_left_alone_and_the_wheels_are_published(results, publish, site):
    write_atomically(site / INDEX_FILES[0], newer := zstandard.compress(b'{"format": 2}'))
    result = publish("--compile-results", "--json")
    assert len(result.json["new"]) == 1
    assert "needs a newer cuwheels" in result.stderr
    assert [path.read_bytes() for path in site.glob("compile-results/*")] == [newer]


@pytest.mark.parametrize("page", ["index.html", "README.md"])
def test_the_page_keeps_the_command_after_a_run_without_the_flag(results, publish, site, page):
    publish("--compile-results")
    publish()
    command = (
        f"cuwheels build made-up --stack {RECORD['stack']} --python 3.12 --remote-cache {PAGES}"
    )
    assert command in (site / page).read_text()


def test_the_page_gives_no_command_if_every_result_was_missing(wheel, publish, site):
    write_report(wheel, ["0" * 64])
    assert "1 missing" in publish("--compile-results").stdout
    assert "--remote-cache" not in (site / "README.md").read_text()


def test_the_pages_command_plans_the_same_wheel(publish, site, tmp_path):
    asked = "flash-attn", "--archs", "8.0 9.0", "--variant", "inference"
    (plan,) = in_process("plan", *asked, "--json").json["builds"]
    fields = {"recipe": "flash-attn", "variant": "inference", "targets": plan["targets"]}
    wheel = made_up_wheel(tmp_path / "dist", "flash_attn", plan["version"], RECORD, **fields)
    write_report(wheel, made_up_results(Cache.default(), "a"))
    publish("--compile-results")
    lines = (site / "README.md").read_text().splitlines()
    (words,) = (shlex.split(line) for line in lines if line.startswith("cuwheels build"))
    (again,) = in_process("plan", *words[2:-2], "--json").json["builds"]
    assert again["version"] == plan["version"]

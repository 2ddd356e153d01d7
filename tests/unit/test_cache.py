"""Showing, pruning, exporting and importing the cache, and mending what is installed in it."""

import io
import os
import runpy
import tarfile

import pytest
from support.commands import in_process
from support.trees import write_files

from cuwheels.cache import Cache
from cuwheels.compiler.export import EXPORT_HEADER
from cuwheels.compiler.step_cache import StepCache, entry_name, pack_entry

OLD = "aa" * 32
NEW = "bb" * 32
OBJECT = "objects/cc/" + "c" * 64 + ".tar.zst"
MIB = "x" * 2**20


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    cache = Cache.default()
    steps = StepCache(cache.directory("steps"))
    root = cache.directory("")
    for age, key in enumerate((NEW, OLD)):
        steps.put(key, {"-o": os.urandom(2**20)})
        os.utime(steps.directory / entry_name(key), (age, age))
    steps.find(NEW)
    write_files(
        root, {"logs/a.log": MIB, "uv/a/lib": MIB, "installed/t/.complete": "", OBJECT: MIB}
    )
    os.link(root / "uv/a/lib", root / "installed/t/lib")
    return cache


def left(cache):
    files = [path for path in cache.root.rglob("*") if path.is_file() and path.stat().st_size]
    return sorted(path.relative_to(cache.directory("")).parts[0] for path in files)


def test_a_file_with_two_names_counts_once(cache):
    sizes = in_process("cache", "--json").json
    assert round(sizes["bytes"] / 2**20) == 5
    assert sizes["kinds"]["toolchains"] == 0


@pytest.mark.parametrize(
    ("size", "kept"),
    [
        ("1G", "installed logs objects steps steps uv"),
        ("4.5M", "installed objects steps steps uv"),
        ("3.5M", "objects steps steps"),
        ("1.5M", "steps"),
        ("0", ""),
    ],
)
def test_pruning_takes_what_is_cheapest_to_get_again(cache, size, kept):
    assert in_process("cache", "prune", "--to", size).code == 0
    assert left(cache) == kept.split()
    assert bool(StepCache(cache.directory("steps")).find(NEW)) == bool(kept)


def test_pruning_beside_a_build_takes_nothing_that_it_may_hold(cache):
    before = left(cache)
    with cache.in_use():
        result = in_process("cache", "prune", "--to", "3.5M")
    assert result.code == 1
    assert "another cuwheels" in result.stderr
    assert left(cache) == before


def test_compile_results_move_to_another_cache(cache, tmp_path, monkeypatch):
    in_process("cache", "export", tmp_path / "all.tar")
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "other"))
    assert (
        "2 entries added, 0 refused" in in_process("cache", "import", tmp_path / "all.tar").stdout
    )
    assert left(Cache.default()) == ["steps", "steps"]
    (tmp_path / "cut.tar").write_bytes((tmp_path / "all.tar").read_bytes()[: 2**19])
    assert in_process("cache", "import", tmp_path / "cut.tar").code == 2


def test_an_export_of_nothing_can_be_imported(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "empty"))
    in_process("cache", "export", tmp_path / "none.tar")
    assert "0 entries added" in in_process("cache", "import", tmp_path / "none.tar").stdout


def test_an_export_goes_on_past_an_entry_that_is_pruned_meanwhile(cache, tmp_path, monkeypatch):
    old = cache.directory("steps") / entry_name(OLD)
    read = type(old).read_bytes

    def read_after_pruning(path):
        if path == old:
            old.unlink()
        return read(path)

    monkeypatch.setattr(type(old), "read_bytes", read_after_pruning)
    assert "Exported 1 entries" in in_process("cache", "export", tmp_path / "all.tar").stdout
    with tarfile.open(tmp_path / "all.tar") as tar:
        assert tar.getnames() == [f"steps/{entry_name(NEW)}"]


def test_an_import_writes_only_whole_entries_under_their_own_names(cache, tmp_path):
    members = {
        f"steps/{entry_name(OLD)}": pack_entry(NEW, {"-o": b"another step's"}),
        "steps/../../../outside": b"x",
        "installed/t/lib": b"x",
        "ccache/ccache.conf": b"x",
    }
    with tarfile.open(tmp_path / "bad.tar", "w", pax_headers=EXPORT_HEADER) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    assert (
        "0 entries added, 4 refused" in in_process("cache", "import", tmp_path / "bad.tar").stdout
    )
    assert StepCache(cache.directory("steps")).find(OLD)


def test_objects_move_with_the_steps(cache, tmp_path, monkeypatch):
    StepCache(cache.directory("objects")).put(NEW, {"-o": b"object"})
    in_process("cache", "export", tmp_path / "all.tar")
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "other"))
    in_process("cache", "import", tmp_path / "all.tar")
    assert StepCache(Cache.default().directory("objects")).find(NEW).files == {"-o": b"object"}


def fill(directory):
    write_files(directory, {"bin/tool": "tool", "include/a.h": "header"})


@pytest.mark.parametrize(
    "damage",
    [
        lambda directory: (directory / "include/a.h").unlink(),
        lambda directory: (directory / "bin/tool").write_text("to"),
        lambda directory: (directory / ".complete").unlink(),
    ],
)
def test_a_directory_that_lost_a_file_is_filled_again(tmp_path, damage):
    directory = Cache(tmp_path).installed("tools", 1, fill)
    damage(directory)
    assert Cache(tmp_path).installed("tools", 1, fill) == directory
    assert (directory / "bin/tool").read_text() == "tool"
    assert (directory / "include/a.h").exists()


def test_a_change_to_the_installer_reaches_an_old_cache_and_a_failed_one_loses_nothing(tmp_path):
    def installed(body):
        (tmp_path / "installer.py").write_text(f"def install(directory):\n    {body}\n")
        install = runpy.run_path(str(tmp_path / "installer.py"))["install"]
        return Cache(tmp_path).installed("tools", 1, install) / "made"

    made = installed("(directory / 'made').write_text('1')")
    state = made.stat().st_ino
    assert installed("(directory / 'made').write_text('1')").stat().st_ino == state
    assert installed("(directory / 'made').write_text('2')").read_text() == "2"
    with pytest.raises(ZeroDivisionError):
        installed("1 / 0")
    assert made.read_text() == "2"


def test_two_logs_of_one_moment_have_different_names(tmp_path):
    assert Cache(tmp_path).new_log("a") != Cache(tmp_path).new_log("a")

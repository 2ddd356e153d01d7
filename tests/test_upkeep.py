import io
import os
import tarfile

import pytest
from support import in_process, write_files

from cuwheels.cache import Cache
from cuwheels.compile.step_cache import StepCache, entry_name, pack_entry
from cuwheels.upkeep.transfer import HEADER

OLD, NEW = "aa" * 32, "bb" * 32
OBJECT = "ccache/1/2/" + "c" * 31 + "R"
MIB = "x" * 2**20


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    cache = Cache.default()
    steps, root = StepCache(cache.folder("steps")), cache.folder("")
    for age, key in enumerate((NEW, OLD)):
        steps.put(key, {"-o": os.urandom(2**20)})
        os.utime(steps.folder / entry_name(key), (age, age))
    steps.get(NEW)
    write_files(
        root, {"logs/a.log": MIB, "uv/a/lib": MIB, "installed/t/.complete": "", OBJECT: MIB}
    )
    os.link(root / "uv/a/lib", root / "installed/t/lib")
    return cache


def left(cache):
    files = [path for path in cache.root.rglob("*") if path.is_file() and path.stat().st_size]
    return sorted(path.relative_to(cache.folder("")).parts[0] for path in files)


def test_a_file_with_two_names_counts_once(cache):
    sizes = in_process("cache", "--json").json
    assert (round(sizes["bytes"] / 2**20), sizes["kinds"]["toolchains"]) == (5, 0)


@pytest.mark.parametrize(
    ("size", "kept"),
    [
        ("1G", "ccache installed logs steps steps uv"),
        ("4.5M", "ccache installed steps steps uv"),
        ("3.5M", "ccache steps steps"),
        ("1.5M", "steps"),
        ("0", ""),
    ],
)
def test_pruning_takes_what_is_cheapest_to_get_again(cache, size, kept):
    assert in_process("cache", "prune", "--to", size).code == 0
    assert left(cache) == kept.split()
    assert bool(StepCache(cache.folder("steps")).get(NEW)) == bool(kept)


def test_pruning_beside_a_build_takes_nothing_that_it_may_hold(cache):
    before = left(cache)
    with cache.in_use():
        result = in_process("cache", "prune", "--to", "3M")
    assert (result.code, "another cuwheels" in result.stderr, left(cache)) == (1, True, before)


def test_compile_results_move_to_another_cache(cache, tmp_path, monkeypatch):
    in_process("cache", "export", tmp_path / "all.tar")
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "other"))
    assert (
        "2 entries added, 0 refused" in in_process("cache", "import", tmp_path / "all.tar").stdout
    )
    assert left(Cache.default()) == ["steps", "steps"]
    (tmp_path / "cut.tar").write_bytes((tmp_path / "all.tar").read_bytes()[: 2**19])
    assert in_process("cache", "import", tmp_path / "cut.tar").code == 2


def test_an_export_goes_on_past_an_entry_that_is_pruned_meanwhile(cache, tmp_path, monkeypatch):
    add = tarfile.TarFile.add

    def add_after_pruning(tar, *arguments, **options):
        (cache.folder("steps") / entry_name(OLD)).unlink(missing_ok=True)
        add(tar, *arguments, **options)

    monkeypatch.setattr(tarfile.TarFile, "add", add_after_pruning)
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
    with tarfile.open(tmp_path / "bad.tar", "w", pax_headers=HEADER) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    assert (
        "0 entries added, 4 refused" in in_process("cache", "import", tmp_path / "bad.tar").stdout
    )
    assert StepCache(cache.folder("steps")).get(OLD)


def test_objects_move_with_the_steps(cache, tmp_path, monkeypatch):
    StepCache(cache.folder("objects")).put(NEW, {"-o": b"object"})
    in_process("cache", "export", tmp_path / "all.tar")
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "other"))
    in_process("cache", "import", tmp_path / "all.tar")
    assert StepCache(Cache.default().folder("objects")).get(NEW) == {"-o": b"object"}

"""Builds that are killed, race, or meet an odd machine give the right wheel or a clear error."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support.caches import private_cache
from support.projects import copy_stack, write_recipe
from support.scripted import scripted
from support.trees import commit_all, write_files
from support.wheels import member

from cuwheels.build.sbom import SBOM_FILE, vendored_in
from cuwheels.util import file_digest, remove_tree
from cuwheels.wheel.archive import open_wheel


@pytest.fixture(scope="module")
def odd_build(tiny, tmp_path_factory):
    """One build that does several odd things, in a cache whose path has odd characters."""
    directory = tmp_path_factory.mktemp("odd")
    script = """
        for name in d b e a c; do touch $name.x; done
        python -c 'import glob, os; print(*glob.glob("*.x"), *next(os.walk("."))[2])' > order
        mv order tiny_ext
        echo 'int v;' > v.c; gcc -march=haswell -c v.c
        mkdir -p locked/in; chmod 0 locked/in locked
    """
    recipe, source = scripted(directory, script)
    cache = private_cache(directory / "c #1; [a] 50% ${x} @b")
    env = {"CUWHEELS_CACHE": str(cache.root), "UV_TORCH_BACKEND": "cpu"}
    options = "--python", "3.12,3.13", *source
    result = tiny.build(directory / "dist", *options, recipe=recipe, env=env)
    assert result.code == 0, result.stderr
    return result, lambda: tiny.build(directory / "dist", *source, recipe=recipe, env=env)


def test_directories_are_listed_in_order(odd_build):
    listed = member(odd_build[0].build, "tiny_ext/order").decode().split()
    assert listed[:5] == ["a.x", "b.x", "c.x", "d.x", "e.x"]
    assert len(listed[5:]) > 5
    assert listed[5:] == sorted(listed[5:])


WAITS = """
#include <condition_variable>
#include <thread>
extern "C" int waited() {
    std::mutex mutex;
    std::condition_variable changed;
    int value = 0;
    std::unique_lock<std::mutex> lock(mutex);
    std::thread other([&] { std::lock_guard held(mutex); value = 7; changed.notify_one(); });
    changed.wait(lock, [&] { return value != 0; });
    other.join();
    return value;
}
"""


def test_code_that_waits_on_a_condition_needs_no_newer_libstdcxx(tiny, tmp_path):
    script = f"""
        echo '{WAITS}' > waits.cpp
        libraries=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/lib
        g++ -shared -fPIC -pthread waits.cpp -L$libraries -Wl,--as-needed -lc10 -o tiny_ext/waits.so
        python -c 'import ctypes; assert ctypes.CDLL("tiny_ext/waits.so").waited() == 7'
    """
    recipe, source = scripted(tmp_path, script)
    result = tiny.build(tmp_path / "dist", *source, recipe=recipe)
    assert result.code == 0, result.stderr
    assert b"GLIBCXX_3.4.11" in member(result.build, "tiny_ext/waits.so")


def test_the_driver_is_linked_by_its_plain_name(tiny, tmp_path):
    script = """
        echo 'int cuInit(int); int start() { return cuInit(0); }' > start.c
        gcc -shared -fPIC start.c -lcuda -o tiny_ext/start.so
    """
    recipe, source = scripted(tmp_path, script, cuda={"kernels": "none", "components": ["driver"]})
    own = replace(tiny, recipe=recipe, stack=copy_stack(tmp_path))  # with no lock for tiny-ext
    assert b"libcuda.so.1" in member(own.build(tmp_path, *source).build, "tiny_ext/start.so")


def test_a_wheel_carries_the_licences_of_what_it_vendors(tiny, tmp_path):
    files = {"a/COPYING": "Terms of a\n", "b.hpp": "/* Terms of b */\nint code;\n"}
    vendored = [
        {"name": "a", "license": "MIT", "file": "a/COPYING"},
        {"name": "b", "license": "BSD-3-Clause", "file": "b.hpp"},
        {"name": "outside", "license": "MIT", "file": "/etc/passwd"},
    ]
    recipe, source = scripted(tmp_path, "rm a/COPYING", files=files, vendored=vendored)
    result = tiny.build(tmp_path / "dist", *source, recipe=recipe)
    with open_wheel(Path(result.build["wheel"])) as wheel:
        assert wheel.metadata_file("licenses/vendored/a/LICENSE") == b"Terms of a\n"
        assert wheel.metadata_file("licenses/vendored/b/LICENSE") == b"/* Terms of b */\n"
        named = vendored_in(wheel.metadata_file(SBOM_FILE))
    assert [(each["name"], each["licenses"]) for each in named] == [
        ("a", [{"expression": "MIT"}]),
        ("b", [{"expression": "BSD-3-Clause"}]),
    ]
    assert "The licence of outside is not in /etc/passwd" in result.stderr


def test_a_newer_processor_is_remarked(odd_build):
    (warning,) = (f for f in odd_build[0].build["findings"] if f["code"] == "cpu-features")
    assert "compiles v.c with -march=haswell" in warning["message"]


def test_a_build_lists_what_passed_and_a_repeat_still_shows_what_is_unknown(odd_build):
    first, repeat = odd_build
    statuses = {check["name"]: check["status"] for check in first.build["checks"]}
    assert statuses["linking"] == "passed"
    assert statuses["smoke test"] == "passed"
    assert statuses["GPU check"] == "unknown"
    again = repeat()
    assert again.build["up_to_date"]
    assert again.build["checks"] == first.build["checks"]
    assert "unknown [gpu-check]" in again.stderr


def test_a_wheel_serves_another_python_only_if_it_works_there(tiny, tmp_path):
    recipe, source = scripted(tmp_path, "", "import sys; assert sys.version_info < (3, 13)")
    result = tiny.build(tmp_path, "--python", "3.12,3.13", *source, recipe=recipe)
    assert result.code == 1
    assert "is tagged for Python 3.13, but fails there" in result.stderr
    assert not list(tmp_path.glob("*/*.whl"))


def test_a_report_describes_its_own_wheel_whatever_replaces_it(tiny, tmp_path, monkeypatch):
    recipe, source = scripted(tmp_path, "")
    hashes = []

    def replace_the_wheel(directory):
        remove_tree(directory)
        for wheel in tmp_path.glob("dist/*/*.whl"):
            hashes.append(file_digest(wheel))
            wheel.write_bytes(b"another build's")

    monkeypatch.setattr("cuwheels.envs.runners.workspace.remove_tree", replace_the_wheel)
    built = tiny.build(tmp_path / "dist", *source, recipe=recipe).build
    assert [json.loads(Path(f"{built['wheel']}.report.json").read_text())["sha256"]] == hashes


def test_a_git_export_ships_what_setuptools_scm_would(tiny, tmp_path):
    files = {
        "pyproject.toml": '[project]\nname = "tiny-ext"\nversion = "1.0"\n'
        '[tool.setuptools]\npackages = ["tiny_ext"]\n',
        ".gitattributes": "*.private export-ignore\n",
        ".gitignore": "*.json\n",
        **{f"tiny_ext/{name}": "" for name in ("__init__.py", "table.csv", "key.private")},
    }
    write_files(tmp_path / "repository", files | {"tiny_ext/tuned.json": "{}"})
    subprocess.run(
        "git init -q && git add -f .", shell=True, cwd=tmp_path / "repository", check=True
    )
    pin = {"version": "1.0", "git": str(tmp_path / "repository")}
    pin["commit"] = commit_all(tmp_path / "repository")
    tables = {"build": {"requires": ["setuptools", "setuptools-scm"]}, "cuda": {"kernels": "none"}}
    recipe = write_recipe(tmp_path, pin, check={"smoke": "import tiny_ext"}, **tables)
    own = replace(tiny, recipe=recipe, stack=copy_stack(tmp_path))  # with no lock for tiny-ext
    built = own.build(tmp_path / "dist").build
    assert member(built, "tiny_ext/table.csv") == b""
    assert member(built, "tiny_ext/tuned.json") == b"{}"
    with pytest.raises(KeyError):
        member(built, "tiny_ext/key.private")

"""Whole builds with the real toolchain."""

import json
import shutil
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from support import (
    command_line,
    cuwheels,
    private_cache,
    serving,
    tiny_index,
    write_recipe,
)

from cuwheels.binary.wheel import open_wheel
from cuwheels.finish.record import read_record
from cuwheels.finish.sbom import SBOM_FILE
from cuwheels.inputs.source import fetch_source

VERSION = "1.0+torch2.12.0.cu133.sm80"


def test_the_version_is_the_same_everywhere(wheel):
    assert wheel.parent.name == "torch2.12.0-cu133"
    assert wheel.name == f"tiny_ext-{VERSION}-cp312-cp312-manylinux_2_28_x86_64.whl"
    with open_wheel(wheel) as opened:
        assert opened.dist_info == f"tiny_ext-{VERSION}.dist-info"
        assert opened.headers("METADATA")["Version"] == VERSION
        assert opened.headers("METADATA").get_all("Requires-Dist") == ["torch==2.12.0"]


def test_a_missing_lock_is_created_and_saved(tiny, first_build):
    assert first_build.build["steps_run"] == 4
    assert "ninja" in next(tiny.folder.glob("*.lock/*/python3.12-tiny-ext.toml")).read_text()


def test_no_build_path_or_foreign_library_is_left_in(wheel):
    with open_wheel(wheel) as opened:
        binaries = opened.binaries()
        assert b"/src/build" not in opened.archive.read(binaries[0].path)
    assert [Path(b.path).name.split(".")[0] for b in binaries] == ["_C", "_plain"]
    assert [binary.rpath for binary in binaries] == [(), ()]


def test_auditwheel_itself_grants_the_tag_with_nothing_to_copy_in(wheel, tmp_path, site):
    excluded = [f"--exclude=lib{name}*" for name in ("c10", "torch", "cudart")]
    command = [sys.executable, "-m", "auditwheel", "repair", "--plat=manylinux_2_28_x86_64"]
    env = {"PATH": str(site.host("tools") / "bin")}  # for patchelf
    subprocess.run([*command, *excluded, "-w", tmp_path, wheel], check=True, env=env)
    with open_wheel(next(tmp_path.glob("*.whl"))) as repaired:
        assert len(repaired.binaries()) == 2


def test_the_record_says_what_went_in(tiny, wheel):
    with open_wheel(wheel) as opened:
        record = read_record(opened)
    assert (record.torch.version, record.cuda) == ("2.12.0+cu130", "13.3.0")
    assert (record.source.commit, record.source.git) == (tiny.pin["commit"], None)
    assert record.targets == ("8.0",)
    assert "nvidia-cuda-nvcc" in {package.name for package in record.pypi["cuda"]}


def test_the_sbom_is_valid_cyclonedx(wheel):
    with open_wheel(wheel) as opened:
        sbom = opened.metadata_file(SBOM_FILE).decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    assert {"torch", "gcc_impl_linux-64"} < {c["name"] for c in json.loads(sbom)["components"]}


def test_an_unchanged_build_does_nothing(tiny, wheel):
    written = wheel.stat().st_mtime_ns
    assert tiny.build(tiny.folder / "dist").build["up_to_date"]
    assert wheel.stat().st_mtime_ns == written


def test_a_damaged_wheel_is_built_again_from_the_cache_with_the_same_bytes(tiny, wheel):
    original = wheel.read_bytes()
    wheel.write_bytes(original[:-1])
    assert tiny.build(tiny.folder / "dist").build["steps_run"] == 0
    assert wheel.read_bytes() == original


def test_an_sdist_for_another_python_compiles_only_the_new_target(tiny, wheel, tmp_path):
    recipe = write_recipe(tmp_path, tiny_index(tmp_path / "index"))
    # Fetched first, since this index does not have torch.
    with serving(tmp_path / "index") as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_DEFAULT_INDEX", url)
        fetch_source("tiny-ext", tiny.plan(recipe).pin, tiny.cache)
    built = tiny.build(tmp_path, "--python", "3.13", recipe=recipe, archs="8.0 9.0a+PTX").build
    assert built["wheel"].endswith(".sm80.sm90aptx-cp313-cp313-manylinux_2_28_x86_64.whl")
    assert (built["steps_run"], built["steps_cached"]) == (4, 4)


@pytest.mark.parametrize(
    ("tables", "error"),
    [
        ({"cuda": {"nvcc-flags": ["--no-such-flag"]}}, "probe failed: nvcc fatal"),
        ({"cuda": {"nvcc-flags": ["-Dlaunch_shift=0"]}}, "shift.cu(5): error: expected"),
        (
            {"build": {"env": {"TORCH_CUDA_ARCH_LIST": "8.6"}}},
            "_C.cpython-312-x86_64-linux-gnu.so lacks sm_80",
        ),
        ({"check": {"smoke": "import tiny_ext, ninja"}}, "No module named 'ninja'"),
    ],
)
def test_a_failure_names_its_first_error_and_leaves_no_wheel(tiny, wheel, tmp_path, tables, error):
    result = tiny.build(tmp_path / "dist", recipe=write_recipe(tmp_path, tiny.pin, **tables))
    assert result.code == 1
    assert error in result.json["error"]["message"]
    assert result.log.stat().st_size
    assert not any(path.is_file() for path in (tmp_path / "dist").rglob("*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_build_keeps_its_finished_steps(tiny, first_build, tmp_path, monkeypatch, stop):
    cache = private_cache(tmp_path / "cache")
    monkeypatch.setenv("CUWHEELS_CACHE", str(cache.root))
    arguments = ["build", tiny.recipe, "--stack", tiny.stack, "--archs=8.0", "--out", tmp_path]
    with subprocess.Popen(command_line(*arguments)) as process:
        while len(list(cache.folder("steps").glob("*/*.zst"))) < 3:  # the probe has two
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode == 75
    assert not list(tmp_path.glob("*/*.whl"))
    saved = len(list(cache.folder("steps").glob("*/*.zst"))) - 2
    resumed = cuwheels(*arguments, "--json").build
    assert (resumed["steps_cached"], resumed["steps_run"]) == (saved, 4 - saved)
    assert resumed["sha256"] == first_build.build["sha256"]


def test_the_journal_beside_the_log_holds_each_step_with_its_time(first_build):
    lines = first_build.log.with_suffix(".runs.jsonl").read_text().splitlines()
    journal = [json.loads(line) for line in lines]
    assert {run["format"] for run in journal} == {1}
    timed = {(run["source"], run["tool"]) for run in journal if run["cpu_seconds"]}
    assert timed >= set(product(["scale.cu", "shift.cu"], ["cicc", "ptxas"]))


@pytest.mark.toolchain
def test_real_xformers(tmp_path):
    built = cuwheels("build", "xformers", "--archs", "8.0", "--out", tmp_path, "--json").build
    (library,) = cuwheels("inspect", built["wheel"], "--json").json["binaries"]
    assert (library["path"], library["cubin"]) == ("xformers/_C.so", ["sm_80"])
    with open_wheel(Path(built["wheel"])) as opened:
        assert "torch>=2.12.0" in opened.headers("METADATA").get_all("Requires-Dist")


def test_a_build_cannot_write_outside_through_links(tiny, wheel, tmp_path):
    tree = shutil.copytree(tiny.pin["git"], tmp_path / "tree")
    (tmp_path / "mine").write_text("mine")
    with (tree / "setup.py").open("a") as setup:
        setup.write(f"import os; os.symlink({str(tmp_path / 'mine')!r}, '../pack.py')\n")
    assert tiny.build(tmp_path, "--source", tree, "--no-cache").build["steps_cached"] == 0
    assert (tmp_path / "mine").read_text() == "mine"

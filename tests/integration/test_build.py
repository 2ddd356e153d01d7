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
from support.caches import cache_without_steps
from support.commands import command_line, cuwheels
from support.http import serving
from support.projects import tiny_index, write_recipe

from cuwheels.build.sbom import SBOM_FILE
from cuwheels.fetch.sources import fetch_source
from cuwheels.wheel.archive import open_wheel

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
    assert "ninja" in next(tiny.directory.glob("*.lock/*/python3.12-tiny-ext.toml")).read_text()


def test_no_build_path_or_foreign_library_is_left_in(wheel):
    with open_wheel(wheel) as opened:
        binaries = opened.binaries()
        assert b"/src/build" not in opened.archive.read(binaries[0].path)
    assert [Path(b.path).name.split(".")[0] for b in binaries] == ["_C", "_plain"]
    assert [binary.rpath for binary in binaries] == [(), ()]


def test_auditwheel_itself_grants_the_tag_with_nothing_to_copy_in(wheel, tmp_path, workspace):
    excluded = [f"--exclude=lib{name}*" for name in ("c10", "torch", "cudart")]
    command = [sys.executable, "-m", "auditwheel", "repair", "--plat=manylinux_2_28_x86_64"]
    env = {"PATH": str(workspace.host_path("tools") / "bin")}  # for patchelf
    subprocess.run([*command, *excluded, "-w", tmp_path, wheel], check=True, env=env)
    with open_wheel(next(tmp_path.glob("*.whl"))) as repaired:
        assert len(repaired.binaries()) == 2


def test_the_record_says_what_went_in(tiny, wheel):
    with open_wheel(wheel) as opened:
        record = opened.build_record()
    assert record.torch.version == "2.12.0+cu130"
    assert record.cuda == "13.3.0"
    assert record.source.commit == tiny.pin["commit"]
    assert record.source.git is None
    assert record.targets == ("8.0",)
    assert "nvidia-cuda-nvcc" in {package.name for package in record.pypi["cuda"]}


def test_the_sbom_is_valid_cyclonedx(wheel):
    with open_wheel(wheel) as opened:
        sbom = opened.metadata_file(SBOM_FILE).decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    assert {"torch", "gcc_impl_linux-64"} < {c["name"] for c in json.loads(sbom)["components"]}


def test_an_unchanged_build_does_nothing(tiny, wheel):
    written = wheel.stat().st_mtime_ns
    assert tiny.build(tiny.directory / "dist").build["up_to_date"]
    assert wheel.stat().st_mtime_ns == written


def test_a_damaged_wheel_is_built_again_from_the_cache_with_the_same_bytes(tiny, wheel):
    original = wheel.read_bytes()
    wheel.write_bytes(original[:-1])
    assert tiny.build(tiny.directory / "dist").build["steps_run"] == 0
    assert wheel.read_bytes() == original


def test_an_sdist_for_another_python_compiles_only_the_new_target(tiny, wheel, tmp_path):
    recipe = write_recipe(tmp_path, tiny_index(tmp_path / "index"))
    # Fetched first, since this index does not have torch.
    with serving(tmp_path / "index") as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_DEFAULT_INDEX", url)
        fetch_source("tiny-ext", tiny.plan(recipe).pin, tiny.ctx)
    built = tiny.build(tmp_path, "--python", "3.13", recipe=recipe, archs="8.0 9.0a+PTX").build
    assert built["wheel"].endswith(".sm80.sm90aptx-cp313-cp313-manylinux_2_28_x86_64.whl")
    assert built["steps_run"] == 4
    assert built["steps_cached"] == 4


@pytest.mark.parametrize(
    ("package", "tables", "error"),
    [
        ("kernels", {"cuda": {"nvcc-flags": ["--no-such-flag"]}}, "probe failed: nvcc fatal"),
        ("tiny", {"cuda": {"nvcc-flags": ["-Dlaunch_shift=0"]}}, "shift.cu(5): error: expected"),
        (
            "kernels",
            {"build": {"env": {"TORCH_CUDA_ARCH_LIST": "8.6"}}},
            "_C.so lacks sm_80",
        ),
        ("kernels", {"check": {"smoke": "import tiny_ext, ninja"}}, "No module named 'ninja'"),
    ],
    indirect=["package"],
)
def test_a_failure_names_its_first_error_and_leaves_no_wheel(
    package, package_build, tmp_path, tables, error
):
    result = package.build(tmp_path / "dist", recipe=package.recipe_with(tmp_path, **tables))
    assert result.code == 1
    assert error in result.json["error"]["message"]
    assert result.log.stat().st_size
    assert not any(path.is_file() for path in (tmp_path / "dist").rglob("*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_build_keeps_its_finished_steps(
    kernels, kernels_build, tmp_path, monkeypatch, stop
):
    cache = cache_without_steps(tmp_path / "cache", kernels.cache)
    monkeypatch.setenv("CUWHEELS_CACHE", str(cache.root))
    arguments = [
        "build",
        kernels.recipe,
        "--stack",
        kernels.stack,
        "--archs=8.0",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command_line(*arguments)) as process:
        while len(list(cache.directory("steps").glob("*/*.zst"))) < 3:  # the probe has two
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode == 75
    assert not list(tmp_path.glob("*/*.whl"))
    saved = len(list(cache.directory("steps").glob("*/*.zst"))) - 2
    assert saved > 0
    resumed = cuwheels(*arguments, "--json").build
    assert resumed["steps_cached"] == saved
    assert resumed["steps_run"] == 4 - saved
    assert resumed["sha256"] == kernels_build.build["sha256"]


def test_the_journal_beside_the_log_holds_each_step_with_its_time(first_build):
    lines = first_build.log.with_suffix(".runs.jsonl").read_text().splitlines()
    journal = [json.loads(line) for line in lines]
    assert {run["format"] for run in journal} == {1}
    timed = {(run["source"], run["tool"]) for run in journal if run["cpu_seconds"]}
    assert timed >= set(product(["scale.cu", "shift.cu"], ["cicc", "ptxas"]))


@pytest.mark.slow
def test_real_xformers(tmp_path):
    built = cuwheels("build", "xformers", "--archs", "8.0", "--out", tmp_path, "--json").build
    (library,) = cuwheels("inspect", built["wheel"], "--json").json["binaries"]
    assert library["path"] == "xformers/_C.so"
    assert library["cubin"] == ["sm_80"]
    with open_wheel(Path(built["wheel"])) as opened:
        assert "torch>=2.12.0" in opened.headers("METADATA").get_all("Requires-Dist")


def test_a_wheel_from_a_local_tree_says_so_and_is_not_taken_for_the_pin(
    kernels, kernels_build, tmp_path
):
    tree = shutil.copytree(kernels.pin["git"], tmp_path / "tree")
    built = kernels.build(tmp_path, "--source", tree).build
    with open_wheel(Path(built["wheel"])) as opened:
        label = opened.build_record().source.label
    assert built["version"] == VERSION.replace("+", f"+{label}.")
    assert built["steps_run"] == 0
    assert label.startswith("src")
    assert kernels.verify(built["wheel"]).code == 0
    assert (
        "differ in: version, source"
        in kernels.run("reproduce", built["wheel"], "--recipe", kernels.recipe).stderr
    )

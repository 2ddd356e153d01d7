"""What the larger recipes depend on, in real builds of two small packages.

One is named torch and is built by its stack. The other is a CMake project that links it, takes two
further sources and a conda-forge library, and gives an abi3 wheel and a pure one.
"""

import json
import os
import shutil
import tarfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
import tomli_w
from support.caches import private_cache
from support.commands import in_process
from support.projects import PROJECTS
from support.trees import commit_all, git, write_files

from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan import catalog
from cuwheels.plan.lock_store import LockStore
from cuwheels.wheel.archive import open_wheel

BEFORE = """
import os, pathlib
pathlib.Path("generated.h").write_text(f"#define GENERATED {os.environ['THOUSANDS']}000")
pathlib.Path("tiny_kernels").mkdir()
pathlib.Path("tiny_kernels/__init__.py").touch()
"""
CMAKE_ARGS = (
    "-DFETCHCONTENT_SOURCE_DIR_CONSTANTS=${sources}/constants -DTABLE_DIR=${sources}/table "
    "-DTORCH_DIR=${site_packages}/torch -DCMAKE_PREFIX_PATH=${prefix} "
    "-DCMAKE_CUDA_FLAGS=-I../src"
)
SMOKE = """
import tiny_python
assert tiny_python.total() == {"": 1237, "double": 2237}[expected["variant"]]
"""
PLATFORM = "manylinux_2_28_x86_64.whl"


@dataclass
class Project:
    directory: Path

    def run(self, *arguments):
        with (
            mock.patch.dict(os.environ, {"CUWHEELS_CACHE": str(self.directory / "cache")}),
            mock.patch.object(catalog, "DATA", self.directory),
        ):
            return in_process(*arguments, "--stack", "own", "--json")

    def build(self, *arguments):
        return self.run("build", *arguments, "--out", self.directory / "dist")

    def write(self, name, **tables):
        (self.directory / f"recipes/{name}.toml").write_text(
            tomli_w.dumps({"format": 1, "name": name, **tables})
        )

    def repository(self, tree, tag):
        path = shutil.copytree(PROJECTS / tree, self.directory / tree)
        commit_all(path)
        git(path, "tag", tag)
        return str(path)


def lay_out_stack(directory):
    shipped = catalog.load_stack(catalog.DEFAULT_STACK)
    stack = tomllib.loads(shipped.path.read_text())
    stack |= {"torch-recipe": "torch", "pythons": ["3.12"], "gpus": "8.0"}
    toolchain = LockStore(shipped, HOST_PLATFORM).path("toolchain").read_text()
    files = {"own.toml": tomli_w.dumps(stack), "own.lock/linux-x86_64/toolchain.toml": toolchain}
    write_files(directory / "stacks", files)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    directory = project.directory
    private_cache(directory / "cache")
    lay_out_stack(directory)
    write_files(directory, {"recipes/before.py": BEFORE, "table/table.h": "#define TABLE 30"})
    with tarfile.open(directory / "table.tar.xz", "w:xz") as tar:
        tar.add(directory / "table", "table-3")
    write_files(directory / "constants", {"constant.h": "#define CONSTANT 200"})
    commit_all(directory / "constants")
    git(directory / "constants", "tag", "v2")
    project.write(
        "torch",
        **{"is-torch": True},
        pin=[{"version": "2.12.0", "git": project.repository("tiny_torch", "v1"), "tag": "v1"}],
        build={"requires": ["setuptools"], "env": {"VERSION": "${full_version}"}},
        cuda={"kernels": "none"},
        wheel={"python-tag": "cp312-abi3"},
        check={"requires": ["iniconfig"], "smoke": "import torch"},
    )
    constants = {"ref-file": "CMakeLists.txt", "ref-pattern": r"GIT_TAG (\w+)"}
    project.write(
        "tiny",
        pin=[{"version": "1.0", "git": project.repository("tiny_cmake", "v1"), "tag": "v1"}],
        source=[
            {"name": "constants", "git": str(directory / "constants"), **constants},
            {"name": "table", "url": (directory / "table.tar.xz").as_uri()},
            {"name": "later", "git": "nowhere", "optional": True, **constants, "ref-file": "none"},
        ],
        build={
            "requires": ["setuptools", "cmake", "ninja"],
            "conda": ["libpng", "zlib"],
            "before": "before.py",
            "projects": [".", "pure"],
            "env": {"THOUSANDS": "1", "CMAKE_ARGS": CMAKE_ARGS},
        },
        cuda={"components": ["driver"], "replace-gencode": True},
        wheel={
            "name": "tiny-kernels",
            "beside": ["tiny-python"],
            "python-tag": "cp310-abi3",
            "torch-abi": "stable",
            "bundle": ["libpng*"],
        },
        check={"smoke": SMOKE},
        variant={"double": {"about": "Two thousand.", "build": {"env": {"THOUSANDS": "2"}}}},
    )
    return project


@pytest.fixture(scope="module")
def built(project):
    assert project.run("plan", "tiny").build["unpinned"] == ["tiny", "constants", "table", "later"]
    refused = project.build("tiny", "--pinned-only")
    assert refused.code == 2
    assert "cuwheels lock tiny" in refused.stderr
    return project.build("tiny").build


def record_of(wheel):
    with open_wheel(Path(wheel)) as opened:
        return opened.build_record()


def test_one_recipe_gives_a_tagged_abi3_wheel_and_a_pure_one(built):
    assert [Path(wheel).name for wheel in built["wheels"]] == [
        f"tiny_kernels-1.0+torch2.12.0.cu133-cp310-abi3-{PLATFORM}",
        "tiny_python-1.0-py3-none-any.whl",
    ]
    assert [finding["code"] for finding in built["findings"]] == ["gpu-check"]


def test_the_stacks_torch_is_built_first_and_is_required_exactly(built):
    assert Path(built["wheel"]).with_name(f"torch-2.12.0+cu133-cp312-abi3-{PLATFORM}").exists()
    assert record_of(built["wheel"]).torch.version == "2.12.0+cu133"
    with open_wheel(Path(built["wheel"])) as wheel:
        assert "torch==2.12.0+cu133" in wheel.headers("METADATA").get_all("Requires-Dist")


def test_a_conda_library_is_bundled_under_a_name_of_its_own(built):
    with open_wheel(Path(built["wheel"])) as wheel:
        library, module = wheel.binaries()
    assert library.path.startswith("tiny_kernels.libs/libpng16-")
    assert Path(library.path).name in module.needed
    assert module.rpath == ("$ORIGIN/../tiny_kernels.libs",)


def test_sources_are_pinned_once_and_recorded(project, built):
    constants = project.directory / "constants"
    sources = record_of(built["wheel"]).sources
    assert set(sources) == {"constants", "table"}
    assert sources["constants"].commit == git(constants, "rev-parse", "v2")
    write_files(constants, {"constant.h": "#error the tag was moved"})
    commit_all(constants)
    git(constants, "tag", "--force", "v2")
    assert project.run("plan", "tiny").build["unpinned"] == []
    assert project.build("tiny", "--pinned-only").build["up_to_date"]


def test_a_locked_ref_that_the_source_does_not_name_is_refused(project, built):
    lock = project.directory / "recipes/tiny.lock"
    original = lock.read_text()
    lock.write_text(original.replace('ref = "v2"', 'ref = "v1"'))
    try:
        error = project.build("tiny").json["error"]
    finally:
        lock.write_text(original)
    assert error["message"] == "constants is locked at v1, but CMakeLists.txt names v2."


def test_a_variant_joins_the_tag_and_leaves_the_pure_wheel_as_it_is(project, built):
    pure = Path(built["wheels"][1]).read_bytes()
    variant = project.build("tiny", "--variant", "double", "--offline").build
    assert variant["version"] == "1.0+torch2.12.0.cu133.double"
    assert Path(variant["wheels"][1]).read_bytes() == pure
    assert project.run("verify", *variant["wheels"]).json["ok"]


def test_verify_needs_the_stacks_torch_beside_the_wheel(project, built, tmp_path):
    result = project.run("verify", shutil.copy(built["wheel"], tmp_path))
    assert result.code == 2
    assert "cuwheels build torch" in result.stderr


def test_no_estimate_comes_from_the_probe_or_from_cmakes_tests(project, built):
    """They are tiny and come first, so they would replace the recipe's figure for every file."""
    costs = json.loads(next(project.directory.glob("cache/*/costs/tiny.json")).read_text())
    files = {source for by_source in costs["steps"].values() for source in by_source}
    assert set(filter(None, files)) == {"sums.cu", "sums.abi3.so"}


def test_a_cmake_build_is_reproduced(project, built):
    assert project.run("reproduce", built["wheel"]).json == {
        "ok": True,
        "differences": [],
        "only_by_release": False,
    }


def test_build_all_keeps_the_order_and_goes_on_past_a_failure(project, built):
    pin = {"version": "1.0", "git": str(project.directory / "constants"), "tag": "v2"}
    check = {"smoke": "pass"}
    project.write("broken", pin=[pin], check=check, wheel={"follows": ["for-hopper"]})
    project.write("for-hopper", pin=[pin], check=check, cuda={"targets": "9.0"})
    with mock.patch("cuwheels.fetch.pypi.resolve", return_value=()):  # there is no such package
        result = project.build("--all")
    assert result.code == 1
    assert result.json["ok"] is False
    assert [(row["recipe"], row["status"]) for row in result.json["builds"]] == [
        ("torch", "up to date"),
        ("for-hopper", "skipped"),
        ("tiny", "up to date"),
        ("broken", "failed"),
    ]


def test_nothing_is_tried_once_the_stacks_torch_has_failed(project, built, monkeypatch):
    recipe = project.directory / "recipes/torch.toml"
    original = recipe.read_text()
    recipe.write_text(original.replace("import torch", "import no_such_module"))
    try:
        statuses = [row["status"] for row in project.build("--all").json["builds"]]
    finally:
        recipe.write_text(original)
    assert statuses[0] == "failed"
    assert set(statuses[1:]) == {"skipped"}

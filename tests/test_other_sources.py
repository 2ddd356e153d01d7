"""`--ref`, `--source`, and settings tied to versions."""

import re
import shutil
from pathlib import Path

import pytest
from support import (
    commit_all,
    git,
    in_process,
    serving,
    tiny_index,
    tiny_repository,
    write_files,
    write_recipe,
)

from cuwheels.binary.wheel import open_wheel
from cuwheels.finish.record import read_record
from cuwheels.inputs.local_tree import read_tree
from cuwheels.plan import Selection, make_plan
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.spec.pins import Pin

TAG = "torch2.12.0.cu133"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A repository that has moved on to 1.1, with a pull request; and an index that has 1.0."""
    pin = tiny_repository(tmp_path)
    repository = Path(pin["git"])
    (repository / "version.txt").write_text("1.1\n")
    git(repository, "add", "version.txt")
    git(repository, "commit", "-m", "Start 1.1")
    git(repository, "tag", "v1.1")
    git(repository, "branch", "next")
    git(repository, "update-ref", "refs/pull/7/head", "HEAD")
    tiny_index(tmp_path / "index")
    recipe = write_recipe(tmp_path, pin | {"version": "0.9"}, **{"version-file": "version.txt"})
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    with serving(tmp_path / "index") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        yield repository, lambda *options: in_process("plan", recipe, *options, "--json")


@pytest.mark.parametrize("ref", ["1.1", "v1.1", "next", "pull/7/head", "refs/pull/7/head", None])
def test_a_git_ref_shows_its_commit_in_the_version(upstream, ref):
    repository, plan = upstream
    commit = git(repository, "rev-parse", "HEAD")
    assert plan("--ref", ref or commit).build["version"] == f"1.1+g{commit[:7]}.{TAG}"


def test_a_release_comes_from_its_sdist_and_the_pin_is_itself(upstream):
    _, plan = upstream
    assert plan("--ref", "1.0").build["version"] == f"1.0+{TAG}"
    assert plan("--ref", "v1.0").build["version"] == plan().build["version"] == f"0.9+{TAG}"


@pytest.mark.parametrize("ref", ["nonesuch", "--upload-pack=false"])
def test_an_unknown_ref_never_falls_back_to_a_branch(upstream, ref):
    assert f"has no ref '{ref}'" in upstream[1](f"--ref={ref}").stderr


def test_a_local_tree_is_known_by_its_content(upstream):
    repository, plan = upstream
    (repository / ".gitignore").write_text("build\n")

    def version():
        return plan("--source", repository).build["version"]

    first = version()
    assert re.fullmatch(rf"1\.1\+src[0-9a-f]{{7}}\.{TAG}", first)
    (repository / "build").write_text("ignored")
    (repository / "setup.py").touch()
    assert version() == first
    (repository / "third_party/common/constants.h").write_text("not committed")
    assert version() != first


def test_overrides_add_to_the_versions_that_they_name(tmp_path):
    for name in ("always", "old"):
        (tmp_path / f"{name}.patch").touch()
    old = {"version": "<1", "build": {"patches": ["old.patch"], "env": {"B": "old"}}}
    new_torch = {"torch": ">=2.13", "wheel": {"torch-abi": "stable"}}
    build = {"patches": ["always.patch"], "env": {"A": "1", "B": "2"}}
    pin = {"version": "1.0", "sdist-sha256": "0" * 64}
    recipe = load_recipe(str(write_recipe(tmp_path, pin, build=build, override=[old, new_torch])))

    def settings(version, stack):
        source = Selection(Pin.model_validate(pin | {"version": version}))
        plan = make_plan(recipe, load_stack(stack), source=source)
        patches = [patch.name for patch in plan.patches]
        return patches, plan.build_env["A"] + plan.build_env["B"], plan.recipe.wheel.torch_abi

    assert settings("1.0", "torch2.14.1-cu133") == (["always.patch"], "12", "stable")
    assert settings("0.9", DEFAULT_STACK) == (["always.patch", "old.patch"], "1old", "exact")


def test_a_wheel_from_a_local_tree_says_so_and_is_not_taken_for_the_pin(tiny, wheel, tmp_path):
    tree = shutil.copytree(tiny.pin["git"], tmp_path / "tree")
    built = tiny.build(tmp_path, "--source", tree).build
    with open_wheel(Path(built["wheel"])) as opened:
        label = read_record(opened).source.label
    assert (built["version"], built["steps_run"]) == (f"1.0+{label}.{TAG}.sm80", 0)
    assert label.startswith("src")
    assert tiny.verify(built["wheel"]).code == 0
    assert (
        "differ in: version, source"
        in tiny.run("reproduce", built["wheel"], "--recipe", tiny.recipe).stderr
    )


SOURCE = ["setup.py", "src/a.cu", "tools/build/make.py"]
OUTPUT = [
    *("build/lib/old.py", "dist/a.tar.gz", "out/s/a.whl", "out/s/a.whl.report.json", "src/a.o"),
    *("pkg/_C.so", "pkg/__pycache__/a.pyc", "env/pyvenv.cfg", "env/a.py", "rel/CMakeCache.txt"),
]


def packed(root):
    return [str(path.relative_to(root)) for path in read_tree(root).files]


@pytest.mark.parametrize("repository", [None, "project", "."])
def test_a_local_tree_is_packed_without_build_output(tmp_path, repository):
    write_files(tmp_path / "project", dict.fromkeys(SOURCE, ""))
    if repository:
        commit_all(tmp_path / repository)
    write_files(tmp_path / "project", dict.fromkeys([*OUTPUT, "untracked.h"], ""))
    assert packed(tmp_path / "project") == [*SOURCE, "untracked.h"]
    assert {"build", "env", "pkg/_C.so"} < set(read_tree(tmp_path / "project").left_out)


def test_what_git_tracks_or_an_sdist_lists_is_source_whatever_its_name(tmp_path):
    files = {"build/rules.py": "", "vendor/lib.so": ""}
    write_files(tmp_path, {".gitignore": "sdist\n*.h\n"} | {f"git/{name}": "" for name in files})
    commit_all(tmp_path)
    write_files(tmp_path / "git", {"ignored.h": ""})
    assert packed(tmp_path / "git") == list(files)
    listing = {"PKG-INFO": "", "a.egg-info/SOURCES.txt": "\n".join(files), "a.h": ""}
    write_files(tmp_path / "sdist", listing | files | {"build/old.o": ""})
    assert packed(tmp_path / "sdist") == [*listing, *files]

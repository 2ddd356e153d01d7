import tomllib

import pytest
from support.commands import in_process
from support.http import serving
from support.projects import tiny_index, tiny_repository, write_recipe
from support.trees import git, write_files

from cuwheels.plan.locker import Locker


@pytest.fixture
def outdated(tmp_path, monkeypatch):
    """Against an index that has tiny-ext 1.0, a yanked 3.0, and newer torch and CUDA."""
    sdist = tiny_index(tmp_path / "index")
    with (tmp_path / "index/tiny-ext/index.html").open("a") as page:
        page.write('<a data-yanked="" href="tiny_ext-3.0.tar.gz">tiny_ext-3.0.tar.gz</a>')
    for name, versions in {"torch": ["2.99.0", "3.0rc1"], "cuda_toolkit": ["13.9.1"]}.items():
        links = "".join(f'<a href="x">{name}-{v}-py3-none-any.whl</a>' for v in versions)
        write_files(tmp_path / "index", {f"{name.replace('_', '-')}/index.html": links})
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    relocked = []
    monkeypatch.setattr(Locker, "locks", lambda _, recipe, python: relocked.append(recipe.name))
    with serving(tmp_path / "index") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        yield sdist, relocked


def test_newer_torch_cuda_and_packages_are_listed(outdated, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, outdated[0] | {"version": "0.9"})
    monkeypatch.setattr("cuwheels.authoring.outdated.recipe_names", lambda: [str(recipe)])
    assert [line.split() for line in in_process("outdated").stdout.splitlines()[1:4]] == [
        ["torch", "2.12.0", "2.99.0"],
        ["cuda", "13.3.0", "13.9.1"],
        ["tiny-ext", "0.9", "1.0"],
    ]


def test_a_moved_pin_keeps_the_comments_and_loses_the_proof(outdated, tmp_path):
    sdist, relocked = outdated
    old = {"version": "0.9", "sdist-sha256": "0" * 64, "tag": "v0.9", "commit": "0" * 40}
    recipe = write_recipe(tmp_path, old, proof={"level": "built and verified", "detail": "All."})
    recipe.write_text("# A reason.\n" + recipe.read_text())
    assert in_process("outdated", recipe, "--update").code == 0
    moved = tomllib.loads(recipe.read_text())
    assert moved["pin"] == [sdist]
    assert moved["proof"]["level"] == "not yet built"
    assert recipe.read_text().startswith("# A reason.")
    assert relocked == ["tiny-ext"]


def test_a_pin_in_git_moves_to_the_newest_tags_commit(outdated, tmp_path):
    pin = tiny_repository(tmp_path) | {"version": "1.1"}
    git(pin["git"], "commit", "--allow-empty", "--message", "Go on")
    git(pin["git"], "tag", "v1.2")
    in_process("outdated", recipe := write_recipe(tmp_path, pin), "--update")
    newer = {"version": "1.2", "tag": "v1.2", "commit": git(pin["git"], "rev-parse", "HEAD")}
    assert tomllib.loads(recipe.read_text())["pin"] == [pin | newer]


@pytest.mark.parametrize(
    ("pin", "patches", "reason"),
    [({"torch": "==2.12.0"}, [], "tied to torch"), ({}, ["old.patch"], "does not apply")],
)
def test_a_pin_that_cannot_move_is_left_as_it_is(outdated, tmp_path, pin, patches, reason):
    (tmp_path / "old.patch").write_text("--- a/setup.py\n+++ b/setup.py\n@@ -1 +1 @@\n-a\n+b\n")
    recipe = write_recipe(
        tmp_path, outdated[0] | {"version": "0.9"} | pin, build={"patches": patches}
    )
    before = recipe.read_text()
    assert reason in in_process("outdated", recipe, "--update").stderr
    assert recipe.read_text() == before

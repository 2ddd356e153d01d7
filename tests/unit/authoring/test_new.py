import tomllib

import pytest
from support.http import serving
from support.projects import tiny_index, tiny_repository
from support.trees import git, write_files

from cuwheels.authoring.new import draft_recipe
from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.errors import BadInput


def test_a_name_is_pinned_by_its_sdists_hash(tmp_path, monkeypatch):
    pin = tiny_index(tmp_path / "index")
    ctx = Context(Cache(tmp_path / "cache"))
    with serving(tmp_path / "index") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        draft = draft_recipe("Tiny_Ext", None, ctx)
        with pytest.raises(BadInput, match=r"no sdist of tiny-ext==2\.0"):
            draft_recipe("tiny-ext", "2.0", ctx)
    assert draft.name == "tiny-ext"
    assert tomllib.loads(draft.text)["pin"] == [pin]


def test_a_repository_is_pinned_at_its_newest_release_or_a_branch(tmp_path):
    pin = tiny_repository(tmp_path)
    ctx = Context(Cache(tmp_path / "cache"))
    git(pin["git"], "commit", "--allow-empty", "--message", "Go on")
    git(pin["git"], "tag", "v1.1rc1")
    git(pin["git"], "branch", "next")
    assert tomllib.loads(draft_recipe(pin["git"], None, ctx).text)["pin"] == [pin]
    (later,) = tomllib.loads(draft_recipe(pin["git"], "next", ctx).text)["pin"]
    assert later["commit"] == git(pin["git"], "rev-parse", "next")
    assert later["unreleased"] is True


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ('setup(name="tiny-ext")', "compiles nothing"),
        ('setup(name="tiny-ext", ext_modules=[CUDAExtension("a", ["a.cu"])])', "holds no CUDA"),
    ],
)
def test_an_sdist_with_nothing_to_compile_is_refused(tmp_path, monkeypatch, setup, reason):
    write_files(tmp_path / "tree", {"setup.py": setup})
    tiny_index(tmp_path / "index", tmp_path / "tree")
    with serving(tmp_path / "index") as url, pytest.raises(BadInput, match=reason):
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        draft_recipe("tiny-ext", None, Context())

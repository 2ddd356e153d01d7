"""Submodules come without their history, and at the pinned commit whatever their server allows."""

import tarfile

import pytest
from support.http import serving
from support.trees import commit_all, git, write_files

from cuwheels.errors import FetchFailed
from cuwheels.fetch.git import export_commit


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("cuwheels.fetch.http.RETRY_PAUSES", (0, 0))


@pytest.fixture
def library(tmp_path):
    """A repository whose file holds "old", "pinned" and "newest" in turn; its commits by those."""
    commits = {}
    for text in ("old", "pinned", "newest"):
        write_files(tmp_path / "library", {"file": text})
        commits[text] = commit_all(tmp_path / "library")
    return commits


@pytest.fixture
def no_commits_by_id(tmp_path, monkeypatch):
    """In the old protocol, a server gives only the commits that a branch or tag points at."""
    write_files(tmp_path, {"gitconfig": "[protocol]\nversion = 0\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def superproject(directory, url, commit, settings=""):
    """Make a repository with one submodule, `sub`, and return its commit."""
    modules = f'[submodule "other name"]\npath = sub\nurl = {url}\n{settings}\n'
    write_files(directory, {".gitmodules": modules})
    commit_all(directory)
    git(directory, "update-index", "--add", "--cacheinfo", f"160000,{commit},sub")
    git(directory, "commit", "--message", "Add a submodule")
    return git(directory, "rev-parse", "HEAD")


def exported(tmp_path, *submodule):
    """The text of every `file` in the export of a superproject, by its directory."""
    commit = superproject(tmp_path / "main", *submodule)
    # git ignores a depth for a plain path.
    export_commit((tmp_path / "main").as_uri(), commit, None, tmp_path / "export.tar")
    with tarfile.open(tmp_path / "export.tar") as tar:
        return {
            name.removesuffix("/file"): tar.extractfile(name).read().decode()
            for name in tar.getnames()
            if name.endswith("/file")
        }


def lose_old_file(tmp_path, library):
    """Make any fetch of the whole history fail."""
    blob = git(tmp_path / "library", "rev-parse", f"{library['old']}:file")
    (tmp_path / "library/.git/objects" / blob[:2] / blob[2:]).unlink()


@pytest.mark.parametrize("pin", ["newest", "pinned"])
def test_a_submodule_comes_without_its_history(tmp_path, library, pin):
    lose_old_file(tmp_path, library)
    assert exported(tmp_path, "../library", library[pin]) == {"source/sub": pin}


def test_so_does_a_nested_one(tmp_path, library):
    lose_old_file(tmp_path, library)
    middle = superproject(tmp_path / "middle", "../library", library["pinned"])
    assert exported(tmp_path, "../middle", middle) == {"source/sub/sub": "pinned"}


@pytest.mark.usefixtures("no_commits_by_id")
@pytest.mark.parametrize("holder", [None, "branch", "tag"])
def test_a_server_that_gives_no_commit_by_id_is_asked_for_the_history(tmp_path, library, holder):
    if holder:  # the pinned commit is then not on the default branch
        git(tmp_path / "library", holder, "side")
        git(tmp_path / "library", "reset", "--hard", library["old"])
    files = exported(tmp_path, "../library", library["pinned"], "shallow = true")
    assert files == {"source/sub": "pinned"}


def test_so_is_a_server_that_has_no_shallow_clones(tmp_path, library):
    git(tmp_path / "library", "update-server-info")
    with serving(tmp_path) as url:
        files = exported(tmp_path, f"{url}/library/.git", library["pinned"], "shallow = true")
    assert files == {"source/sub": "pinned"}


def test_a_submodule_that_upstream_turns_off_is_left_out(tmp_path, library):
    assert exported(tmp_path, "../library", library["pinned"], "update = none") == {}


def test_a_commit_that_the_server_lacks_is_an_error(tmp_path, library):
    with pytest.raises(FetchFailed, match="1" * 40):
        exported(tmp_path, "../library", "1" * 40)
    assert not (tmp_path / "export.tar").exists()

import pytest
from support.trees import commit_all, write_files

from cuwheels.fetch.local_tree import read_tree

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

import tomllib

import pytest
from support import copy_stack, git, in_process, serving, tiny_index, tiny_repository, write_files

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.inputs.survey import survey
from cuwheels.pipeline.new_recipe import draft_recipe

SETUP = """
FORCE = os.getenv("MY_FORCE_BUILD") == "TRUE"
flags = ["-gencode", "arch=compute_70,code=sm_70"]
setup(
    name="my-ext",
    install_requires=["torch>=2", "einops"],
    ext_modules=[CUDAExtension(name="my_cuda", sources=["a.cu", "b.cu", "c.cpp"])],
)
"""


def test_a_tree_is_read_without_running_it(tmp_path):
    files = {
        "setup.py": SETUP,
        "my_ext/__init__.py": '__version__ = "2.1"',
        "tests/__init__.py": "",
    }
    write_files(tmp_path, files)
    found = survey(tmp_path)
    assert (found.name, found.version, found.version_file) == (
        "my-ext",
        "2.1",
        "my_ext/__init__.py",
    )
    assert (found.packages, found.extensions) == (["my_ext"], ["my_cuda"])
    assert (found.requires, found.switches) == (["einops"], ["MY_FORCE_BUILD"])
    assert (found.has_own_targets, found.kernel_files) == (True, 2)


def test_a_name_is_pinned_by_its_sdists_hash(tmp_path, monkeypatch):
    pin, cache = tiny_index(tmp_path / "index"), Cache(tmp_path / "cache")
    with serving(tmp_path / "index") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        name, text = draft_recipe("Tiny_Ext", None, cache)
        with pytest.raises(BadInput, match=r"no sdist of tiny-ext 2\.0"):
            draft_recipe("tiny-ext", "2.0", cache)
    assert (name, tomllib.loads(text)["pin"]) == ("tiny-ext", [pin])


def test_a_repository_is_pinned_at_its_newest_release_or_a_branch(tmp_path):
    pin, cache = tiny_repository(tmp_path), Cache(tmp_path / "cache")
    git(pin["git"], "commit", "--allow-empty", "--message", "Go on")
    git(pin["git"], "tag", "v1.1rc1")
    git(pin["git"], "branch", "next")
    assert tomllib.loads(draft_recipe(pin["git"], None, cache)[1])["pin"] == [pin]
    (later,) = tomllib.loads(draft_recipe(pin["git"], "next", cache)[1])["pin"]
    assert (later["commit"], later["unreleased"]) == (git(pin["git"], "rev-parse", "next"), True)


def test_the_recipe_is_locked_builds_as_written_and_is_never_replaced(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tiny.cache.root))
    options = "--out", tmp_path, "--stack", copy_stack(tmp_path)
    recipe = in_process("new", tiny.pin["git"], *options).stdout.strip()
    assert "already exists" in in_process("new", tiny.pin["git"], *options).stderr
    built = in_process("build", recipe, "--archs", "8.0", "--json", *options)
    assert (built.build["targets"], "Locking" in built.stderr) == (["sm_80"], False)

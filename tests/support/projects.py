"""The packages in tests/projects as repositories and sdists, with recipes and stacks for them."""

import hashlib
import shutil
import tarfile
from pathlib import Path

import tomli_w

from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack
from cuwheels.plan.lock_store import LockStore
from support.trees import commit_all, git

ROOT = Path(__file__).parents[2]
PROJECTS = ROOT / "tests/projects"
SMOKE = """
import ctypes, pathlib, tiny_ext
assert tiny_ext.device_name() == "cuda:1"
(plain,) = pathlib.Path(tiny_ext.__file__).parent.glob("_plain*.so")
assert ctypes.CDLL(plain).count_digits(1234) == 4
"""


def tiny_repository(directory):
    """Return the pin of a tagged repository whose header lives in a submodule."""
    common = shutil.copytree(PROJECTS / "tiny_common", directory / "common")
    commit_all(common)
    main = shutil.copytree(PROJECTS / "tiny", directory / "tiny")
    git(main, "init", "--quiet")
    git(main, "submodule", "add", "../common", "third_party/common")
    commit = commit_all(main)
    git(main, "tag", "--annotate", "--message", "Release", "v1.0")
    return {"version": "1.0", "git": str(main), "tag": "v1.0", "commit": commit}


def tiny_index(directory, tree=PROJECTS / "tiny"):
    """Lay out a package index that holds the tree as an sdist, and return its pin."""
    project = directory / "tiny-ext"
    project.mkdir(parents=True)
    sdist = project / "tiny_ext-1.0.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        archive.add(tree, "tiny_ext-1.0")
        archive.add(PROJECTS / "tiny_common", "tiny_ext-1.0/third_party/common")
    (project / "index.html").write_text(f'<a href="{sdist.name}">{sdist.name}</a>')
    return {"version": "1.0", "sdist-sha256": hashlib.sha256(sdist.read_bytes()).hexdigest()}


def write_recipe(directory, pin, **tables):
    recipe = {"format": 1, "name": "tiny-ext", "pin": [pin], "check": {"smoke": SMOKE}, **tables}
    path = directory / "tiny-ext.toml"
    path.write_text(tomli_w.dumps(recipe))
    return path


def lock_dir(stack_file):
    return LockStore(stack_file, HOST_PLATFORM).path("toolchain").parent


def copy_stack(directory, name=DEFAULT_STACK):
    """A private copy, so that locks made by tests stay out of the checkout."""
    shipped = load_stack(name)
    shutil.copytree(lock_dir(shipped).parent, directory / lock_dir(shipped).parent.name)
    return Path(shutil.copy(shipped.path, directory))


NO_PIN = {"version": "1.0", "sdist-sha256": "0" * 64}


def assert_locks_name_no_url(stack_file):
    locks = list(lock_dir(stack_file).iterdir())
    assert locks
    assert [path.name for path in locks if "://" in path.read_text()] == []

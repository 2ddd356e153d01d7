from dataclasses import replace

from support.projects import NO_PIN, copy_stack, write_recipe

from cuwheels.context import Context
from cuwheels.model.lock import LOCK_DIR
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.lock_store import LockStore, python_lock, write_lock
from cuwheels.plan.locker import Locker

TOOLCHAIN = HOST_PLATFORM.toolchain_lock


def test_a_recipe_from_elsewhere_keeps_only_its_own_lock(tmp_path):
    recipe_file = load_recipe(str(write_recipe(tmp_path, NO_PIN)))
    stack_file = load_stack(DEFAULT_STACK)
    store = LockStore(stack_file, HOST_PLATFORM, recipe_file)
    assert store.path(python_lock("3.12", recipe_file.name)).is_relative_to(tmp_path / LOCK_DIR)
    assert store.path(python_lock("3.12")).is_relative_to(stack_file.path.parent)


def test_a_project_keeps_every_lock_and_starts_from_the_stacks(tmp_path):
    recipe_file = load_recipe(str(write_recipe(tmp_path, NO_PIN)))
    project = replace(recipe_file, lock_dir=tmp_path / "locks")
    store = LockStore(load_stack(DEFAULT_STACK), HOST_PLATFORM, project)
    assert store.read(TOOLCHAIN) is None
    inherited = store.read_or_inherit(TOOLCHAIN)
    assert store.write(TOOLCHAIN, inherited).is_relative_to(tmp_path / "locks")
    assert store.read(TOOLCHAIN) == inherited


def test_a_lock_has_one_package_to_a_line(tmp_path):
    lock = LockStore(load_stack(DEFAULT_STACK), HOST_PLATFORM).read(TOOLCHAIN)
    lines = write_lock(tmp_path / "lock.toml", lock).read_text().splitlines()
    packages = sum(map(len, [*lock.conda.values(), *lock.pypi.values()]))
    assert sum("name = " in line and "sha256 = " in line for line in lines) == packages


def test_a_lock_that_asked_for_ccache_is_not_stale(tmp_path):
    stack_file = load_stack(str(copy_stack(tmp_path)))
    path = LockStore(stack_file, HOST_PLATFORM).path(TOOLCHAIN)
    old = path.read_text().replace('"patchelf", "bash"', '"ccache >=4.12.3", "patchelf", "bash"')
    assert "ccache" in old
    path.write_text(old)
    assert Locker(stack_file, HOST_PLATFORM, Context(offline=True)).toolchain().conda["tools"]
    assert path.read_text() == old

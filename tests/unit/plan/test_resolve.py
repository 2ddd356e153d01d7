import pytest
from support.commands import in_process
from support.projects import assert_locks_name_no_url, copy_stack

from cuwheels import util
from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.fetch import conda, pypi
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan import resolve
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack, recipes_of, stack_names
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan
from cuwheels.util import file_digest


@pytest.mark.parametrize("stack", [s for s in stack_names() if not load_stack(s).stack.torch_index])
def test_shipped_locks_are_complete_and_never_resolved_again(stack, tmp_path, monkeypatch):
    monkeypatch.delattr(conda, "solve")
    monkeypatch.delattr(pypi, "resolve")
    stack_file = load_stack(stack)
    locker = Locker(stack_file, HOST_PLATFORM, Context(Cache(tmp_path)))
    assert stack_file.stack.pythons
    for python in stack_file.stack.pythons:
        has_all = stack.startswith(DEFAULT_STACK) and python == "3.12"
        first_three = map(load_recipe, ["xformers", "causal-conv1d", "flash-attn"])
        recipes = list(recipes_of(stack_file) if has_all else first_three)
        assert len(recipes) >= 3
        for recipe_file in recipes:
            packages = locker.locks(recipe_file, python).environment("build").packages
            torch = [package.version for package in packages if package.name == "torch"]
            assert torch == ([] if stack_file.stack.torch_recipe else [stack_file.stack.torch])
    assert_locks_name_no_url(stack_file)


def test_a_lock_that_no_longer_fits_its_stack_is_refused(tmp_path):
    path = copy_stack(tmp_path)
    path.write_text(path.read_text().replace('gcc = "13"', 'gcc = "14"'))
    with pytest.raises(BadInput, match="locked before the recipe or stack changed"):
        Locker(load_stack(str(path)), HOST_PLATFORM, Context(Cache(tmp_path))).toolchain()


def test_lock_asks_no_container_engine_if_another_runner_is_chosen(tmp_path, monkeypatch):
    engine = tmp_path / "engine"
    engine.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked; exit 1\n")
    engine.chmod(0o755)
    monkeypatch.setenv("CUWHEELS_ENGINE", str(engine))
    lock = "lock", "xformers", "--stack", copy_stack(tmp_path), "--python", "3.12"
    assert in_process(*lock).code == 0
    assert not (tmp_path / "asked").exists()
    assert in_process(*lock, "--runner", "auto").code == 0
    assert (tmp_path / "asked").exists()


@pytest.mark.parametrize("name", ["client.c", "facts.toml"])
def test_a_change_to_any_of_our_own_files_makes_a_wheel_out_of_date(tmp_path, monkeypatch, name):
    plan = make_plan(load_recipe("xformers"), load_stack(DEFAULT_STACK))
    build = resolve.resolve_plan(plan, Context(Cache(tmp_path)))
    before = build.inputs_digest()
    monkeypatch.setattr(util, "file_digest", lambda p: p.name == name or file_digest(p))
    monkeypatch.setattr(resolve, "code_digest", util.code_digest.__wrapped__)
    assert build.inputs_digest() != before

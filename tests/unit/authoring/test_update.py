"""`outdated --update` with no recipe named, against a local index."""

import pytest
from support.commands import in_process
from support.http import serving
from support.projects import copy_stack, tiny_index, write_recipe
from support.wheels import made_up_wheel

from cuwheels.authoring import outdated, update
from cuwheels.fetch import conda
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan

OLD = {"version": "0.9", "sdist-sha256": "0" * 64}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """The index has tiny-ext 1.0, and a torch 2.99.0 for Python 3.12 and 3.14."""
    index = tmp_path / "index"
    tiny_index(index)
    made_up_wheel(index / "tiny-ext", "tiny_ext", "1.0", None)
    (index / "tiny-ext/index.html").unlink()  # the server lists the directory
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(conda, "solve", lambda *arguments: ())
    monkeypatch.setattr(Locker, "locks", lambda *arguments: None)

    def follow(pin, cuda="13.2", **tables):
        runtime = f"nvidia-cuda-runtime=={cuda}"
        made_up_wheel(index / "nvidia-cuda-runtime", "nvidia_cuda_runtime", cuda, None)
        for abi in ("cp312", "cp314"):
            tag = f"{abi}-{abi}-manylinux_2_28_x86_64"
            made_up_wheel(index / "torch", "torch", "2.99.0", None, tag, [runtime])
        recipe = str(write_recipe(tmp_path, pin, **tables))
        monkeypatch.setattr(outdated, "recipe_names", lambda: [recipe])
        monkeypatch.setattr(update, "recipes_of", lambda stack: [load_recipe(recipe)])
        result = in_process("outdated", "--update", "--stack", copy_stack(tmp_path))
        assert result.code == 0, result.stderr
        (new,) = tmp_path.glob("torch2.99.0-*.toml")
        return load_recipe(recipe), load_stack(str(new)), result.stdout

    with serving(index) as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        yield follow


def test_a_new_stack_keeps_what_still_fits(follow):
    new = follow(OLD)[1].stack
    old = load_stack(DEFAULT_STACK).stack
    assert new.pythons == ("3.12", "3.14")
    assert new.cuda == old.cuda
    assert new.gpus == old.gpus


def test_another_cuda_major_takes_torchs_toolkit_and_its_gpus(follow):
    new = follow(OLD, cuda="12.6")[1].stack
    assert new.cuda == "12.6"
    assert str(max(new.gpus)) == "9.0"


@pytest.mark.parametrize(("torch", "pinned_for"), [("", ">=2.99.0"), ("==2.12.0", "==2.99.0")])
def test_only_the_new_stack_gets_the_new_release(follow, torch, pinned_for):
    proof = {"level": "built and verified", "detail": "All."}
    recipe, stack, _ = follow(OLD | {"torch": torch}, proof=proof)
    new = make_plan(recipe, stack)
    old = make_plan(recipe, load_stack(DEFAULT_STACK))
    assert new.pin.version == "1.0"
    assert new.pin.torch == pinned_for
    assert new.recipe.is_unproven
    assert old.pin.version == "0.9"
    assert not old.recipe.is_unproven


def test_a_release_that_the_patches_do_not_fit_is_left_out(follow, tmp_path):
    (tmp_path / "old.patch").write_text("--- a/setup.py\n+++ b/setup.py\n@@ -1 +1 @@\n-a\n+b\n")
    recipe, stack, output = follow(OLD, build={"patches": ["old.patch"]})
    assert make_plan(recipe, stack).pin.version == "0.9"
    assert "Left tiny-ext as it is" in output

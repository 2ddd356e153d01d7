import pytest
from support import Quiet, copy_stack

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.inputs import conda, pypi
from cuwheels.inputs.locking import Locker
from cuwheels.pipeline.build_all import recipes_of
from cuwheels.shipped import DATA
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack, stack_names

XFORMERS = (
    (DATA / "recipes/xformers.toml").read_text().replace('gpu = "checks/xformers-gpu.py"', "")
)


@pytest.mark.parametrize(
    ("old", "new", "message", "fix"),
    [
        ("sdist-sha256", "sdist-sha", "unknown key 'pin[0].sdist-sha'", "'sdist-sha256'"),
        ("[cost]", "[costs]", "unknown key 'costs'", "Did you mean 'cost'?"),
        ('name = "xformers"', "", "'name' is missing", "name on PyPI"),
        ('commit = "03b9', 'commit = "', "bad value for 'pin[0].commit'", "40 hex digits"),
        ('version = "0.0.35"', "version = true", "'pin[0].version'", "in quotes"),
        ('["numpy"]', '"numpy"', "'check.requires'", "in [brackets]"),
        ("BUILD_VERSION =", '"-S x" =', "'build.env.-S x", "Correct it"),
        ("[cost]", '[cuda]\nnvcc-flags = ["-DA=$(id)"]\n[cost]', "to a shell", "Correct it"),
        ("[cost]", "#" * 2**22 + "\n[cost]", "over the limit of 4 MiB", "Check the path"),
        ('"stable"', '"loose"', "'exact', 'stable' or 'none'", "Correct it"),
        ("${version}", "${verison}", "BUILD_VERSION may only use", "placeholders"),
        ('["numpy"]', '["numpy=1"]', "'check.requires[0]'", "Correct it"),
        ("[build]\n", '[build]\npatches = ["no.patch"]\n', "'build.patches'", "relative to"),
        ("[cost]", '[cuda]\ntargets = "8"\n[cost]', "'8' is not a GPU architecture", "such as"),
        ("format = 1", "format = 2", "has format 2", "Upgrade"),
        ("[cost]", "[cost", "line", "valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, old, new, message, fix):
    path = tmp_path / "mine.toml"
    assert old in XFORMERS
    path.write_text(XFORMERS.replace(old, new))
    with pytest.raises(BadInput) as refusal:
        load_recipe(str(path))
    assert str(path) in refusal.value.message
    assert message in refusal.value.message
    assert fix in refusal.value.fix


def test_a_recipe_is_found_by_any_spelling_of_its_name():
    assert load_recipe("Flash_Attn").name == load_recipe("flash.attn").name == "flash-attn"
    with pytest.raises(BadInput) as refusal:
        load_recipe("flash-atn")
    assert refusal.value.fix == "Did you mean 'flash-attn'?"


@pytest.mark.parametrize("stack", [s for s in stack_names() if not load_stack(s).stack.torch_index])
def test_shipped_locks_are_complete_and_never_resolved_again(stack, tmp_path, monkeypatch):
    monkeypatch.delattr(conda, "solve")
    monkeypatch.delattr(pypi, "resolve")
    stack_file = load_stack(stack)
    locker = Locker(stack_file, Cache(tmp_path), Quiet())
    for python in stack_file.stack.pythons:
        has_all = stack.startswith(DEFAULT_STACK) and python == "3.12"
        first_three = map(load_recipe, ["xformers", "causal-conv1d", "flash-attn"])
        for recipe_file in recipes_of(stack_file) if has_all else first_three:
            packages = locker.locks(recipe_file, python).environment("build").packages
            torch = [package.version for package in packages if package.name == "torch"]
            assert torch == ([] if stack_file.stack.torch_recipe else [stack_file.stack.torch])
    assert not any("://" in path.read_text() for path in stack_file.lock_folder.iterdir())


def test_a_lock_that_no_longer_fits_its_stack_is_refused(tmp_path):
    path = copy_stack(tmp_path)
    path.write_text(path.read_text().replace('gcc = "13"', 'gcc = "14"'))
    with pytest.raises(BadInput, match="locked before the recipe or stack changed"):
        Locker(load_stack(str(path)), Cache(tmp_path), Quiet()).toolchain()

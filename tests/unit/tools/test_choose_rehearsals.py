import pytest

from cuwheels.plan.catalog import newest_stack, recipe_names
from tools.choose_rehearsals import rehearsals


@pytest.mark.parametrize(
    ("changed", "recipes"),
    [
        ("recipes/torch.toml", ["torch"]),
        ("recipes/vllm.lock", ["vllm"]),
        ("recipes/steps/triton.py", ["triton"]),
        ("patches/flash-attn/inference.patch", ["flash-attn", "flash-attn"]),  # on two stacks
        ("stacks/torch2.12.0-cu133.lock/linux-x86_64/python3.12-torchao.toml", ["torchao"]),
        ("README.md", []),
    ],
)
def test_a_change_rehearses_the_recipes_that_use_the_file(changed, recipes):
    assert [each["recipe"] for each in rehearsals([changed])] == recipes


def test_with_no_change_named_every_recipe_is_rehearsed():
    assert {each["recipe"] for each in rehearsals()} == set(recipe_names())


def test_a_lock_of_the_newest_stack_is_rehearsed_on_that_stack():
    newest = newest_stack().name
    (only,) = rehearsals([f"stacks/{newest}.lock/linux-x86_64/python3.12-xformers.toml"])
    assert only["stack"] == newest

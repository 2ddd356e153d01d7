import runpy

import pytest
from support.projects import ROOT

from cuwheels.catalog import recipe_names

rehearsals = runpy.run_path(ROOT / "scripts/choose_rehearsals.py")["rehearsals"]


@pytest.mark.parametrize(
    ("changed", "recipes"),
    [
        ("recipes/torch.toml", ["torch"]),
        ("recipes/vllm.lock", ["vllm"]),
        ("recipes/steps/triton.py", ["triton"]),
        ("patches/flash-attn/inference.patch", ["flash-attn"]),
        ("stacks/torch2.12.0-cu133.lock/linux-x86_64/python3.12-torchao.toml", ["torchao"]),
        ("README.md", []),
    ],
)
def test_a_change_rehearses_the_recipes_that_use_the_file(changed, recipes):
    assert [each["recipe"] for each in rehearsals([changed])] == recipes


def test_with_no_change_named_every_recipe_is_rehearsed():
    assert [each["recipe"] for each in rehearsals()] == list(recipe_names())

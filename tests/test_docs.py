import re
import runpy

from support import TESTS

from cuwheels.spec.catalog import load_recipe, recipe_names

ROOT = TESTS.parent


def test_the_tables_of_keys_are_current():
    script = runpy.run_path(ROOT / "scripts/write_reference.py")
    page = script["PAGE"].read_text()
    assert script["with_tables"](page) == page


def test_the_example_recipe_is_valid(tmp_path):
    example = re.search("```toml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.toml").write_text(example.replace("<40 hex digits>", "0" * 40))
    assert load_recipe(str(tmp_path / "example.toml")).name == "my-ext"


def test_the_readme_lists_every_recipe_at_its_version():
    for recipe in map(load_recipe, recipe_names()):
        row = f"| `{recipe.name}` | {recipe.recipe.pin[0].version} |"
        assert row in (ROOT / "README.md").read_text()

"""Write what the manual takes from the code: the commands, the keys, and what is proven."""

import json
import re
from pathlib import Path
from typing import get_args

from command_reference import command_reference

from cuwheels.spec.catalog import load_recipe, recipe_names
from cuwheels.spec.document import model_in
from cuwheels.spec.recipe import Proof, Recipe
from cuwheels.spec.stack import Stack

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs/recipes.md", ROOT / "docs/status.md"]
LEVELS = get_args(Proof.model_fields["level"].annotation)


def key_rows(model, prefix=""):
    for field in model.model_fields.values():
        key, meaning = prefix + field.alias, " ".join((field.description or "").split())
        table = model_in(field.annotation)
        if meaning:
            yield f"`{key}`", default_of(field), meaning
        if table and not prefix:  # an override's tables are those of the recipe
            yield from key_rows(table, f"{key}.")


def default_of(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, "", (), {}) else f"`{json.dumps(field.default)}`"


def tables():
    recipes = [load_recipe(name).recipe for name in recipe_names()]
    by_level = {}
    for recipe in sorted(recipes, key=lambda r: LEVELS.index(r.proof.level)):
        by_level.setdefault(recipe.proof.level, []).append(f"{recipe.name} {recipe.pin[0].version}")
    proofs = [(f"`{r.name}`", r.pin[0].version, r.proof.level, r.proof.detail) for r in recipes]
    return {
        "recipe keys": [("Key", "Default", "Meaning"), *key_rows(Recipe)],
        "stack keys": [("Key", "Default", "Meaning"), *key_rows(Stack)],
        "proofs": [("Recipe", "Version", "How far", "What was run"), *proofs],
        "recipes": [("How far proven", "Recipes")]
        + [(level.capitalize(), ", ".join(names)) for level, names in by_level.items()],
    }


def with_tables(page):
    for name, (head, *rows) in tables().items():
        lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
        lines.insert(1, "|---" * len(head) + "|")
        start, end = f"<!-- {name} -->", "<!-- end -->"
        if old := re.search(f"{start}.*?{end}", page, re.DOTALL):
            page = page.replace(old[0], "\n".join([start, *lines, end]))
    return page


if __name__ == "__main__":
    (ROOT / "docs/commands.md").write_text(command_reference())
    for path in PAGES:
        path.write_text(with_tables(path.read_text()))

"""Write the tables of recipe and stack keys in the manual, from the models."""

import json
import re
from pathlib import Path

from cuwheels.spec.document import model_in
from cuwheels.spec.recipe import Recipe
from cuwheels.spec.stack import Stack

PAGE = Path(__file__).parents[1] / "docs/recipes.md"


def rows(model, prefix=""):
    for field in model.model_fields.values():
        key, meaning = prefix + field.alias, " ".join((field.description or "").split())
        table = model_in(field.annotation)
        if meaning:
            yield f"| `{key}` | {default_of(field)} | {meaning} |"
        if table and not prefix:  # an override's tables are those of the recipe
            yield from rows(table, f"{key}.")


def default_of(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, "", (), {}) else f"`{json.dumps(field.default)}`"


def with_tables(page):
    for name, model in {"recipe": Recipe, "stack": Stack}.items():
        table = "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows(model)])
        start, end = f"<!-- {name} keys -->", "<!-- end -->"
        old = re.search(f"{start}.*?{end}", page, re.DOTALL)[0]
        page = page.replace(old, f"{start}\n{table}\n{end}")
    return page


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))

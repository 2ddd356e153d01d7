"""Write what the manual takes from the code: the commands, the keys, and what is proven."""

import importlib
import io
import json
import re
import tomllib
from pathlib import Path

from rich.console import Console

from cuwheels.cli import COMMANDS, make_app
from cuwheels.model.base import model_in
from cuwheels.model.recipe import Recipe
from cuwheels.model.stack import Stack
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack, recipe_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs" / name for name in ("architecture.md", "recipes.md", "status.md")]


def command_reference():
    """Every command's own --help, as a terminal of 100 columns shows it."""
    app = make_app()
    page = "# Commands\n\nThis page is generated from each command's `--help`.\n"
    for words in [[], *(words for name in COMMANDS for words in with_subcommands(app, name))]:
        console = Console(file=io.StringIO(), width=100, color_system=None, _environ={})
        app.help_print(words, console=console)
        text = "\n".join(line.rstrip() for line in console.file.getvalue().strip().splitlines())
        page += f"\n## {' '.join(['cuwheels', *words])}\n\n```text\n{text}\n```\n"
    return page


def with_subcommands(app, name):
    return [[name], *([name, word] for word in app[name] if not word.startswith("-"))]


def key_rows(model, prefix=""):
    for field in model.model_fields.values():
        key = prefix + field.alias
        meaning = " ".join((field.description or "").split())
        table = model_in(field.annotation)
        if meaning:
            yield f"`{key}`", default_of(field), meaning
        if table and not prefix:  # an override's tables are those of the recipe
            yield from key_rows(table, f"{key}.")


def default_of(field):
    if field.is_required():
        return "required"
    if field.default in (None, "", (), {}):
        return ""
    return f"`{json.dumps(field.default)}`"


def layer_rows():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    for number, layer in enumerate(contracts["contracts"][0]["layers"], start=1):
        for name in layer.split(" | "):
            about = importlib.import_module(f"cuwheels.{name}").__doc__
            yield str(number), f"`{name}`", about.partition("\n")[0]


def tables():
    recipes = [load_recipe(name).recipe for name in recipe_names()]
    stack = load_stack(DEFAULT_STACK).stack
    proofs = [
        (f"`{r.name}`", r.pin_for(stack).version, r.proof.level, r.proof.detail) for r in recipes
    ]
    return {
        "recipe keys": [("Key", "Default", "Meaning"), *key_rows(Recipe)],
        "stack keys": [("Key", "Default", "Meaning"), *key_rows(Stack)],
        "proofs": [("Recipe", "Version", "How far", "What was run"), *proofs],
        "layers": [("Layer", "Package", "Its job"), *layer_rows()],
    }


def with_tables(page):
    for name, (head, *rows) in tables().items():
        lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
        lines.insert(1, "|---" * len(head) + "|")
        start = f"<!-- {name} -->"
        end = "<!-- end -->"
        old = re.search(f"{start}.*?{end}", page, re.DOTALL)
        if old:
            page = page.replace(old[0], "\n".join([start, *lines, end]))
    return page


if __name__ == "__main__":
    (ROOT / "docs/commands.md").write_text(command_reference())
    for path in PAGES:
        path.write_text(with_tables(path.read_text()))

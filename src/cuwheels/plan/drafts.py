"""Recipes that are drafted from a package's own files, and those kept for later commands."""

from dataclasses import dataclass, replace
from pathlib import Path

import tomli_w

from cuwheels.model.record import SourceRecord
from cuwheels.plan.catalog import RecipeFile, drafts_dir, load_recipe
from cuwheels.plan.source_tree.draft import Setting, settings_for
from cuwheels.plan.source_tree.survey import Survey
from cuwheels.util import json_digest, write_atomically

TomlTable = dict[str, object]
FROM_FILES = "The recipe was drafted from the package's build files."
NO_SMOKE_TEST = """\
# With no `smoke` under [check], the test loads every native library in the wheel.
"""
PURE_SMOKE_TEST = """\
from importlib.metadata import version
assert version({name!r}) == expected["version"]
"""


@dataclass(frozen=True)
class Draft:
    name: str
    pin: TomlTable
    found: Survey
    proof: str = FROM_FILES

    @property
    def text(self) -> str:
        top: TomlTable = {"format": 1, "name": self.name}
        if self.found.metadata.version_file:
            top["version-file"] = self.found.metadata.version_file
        tables = {"[pin]": tomli_w.dumps(self.pin)}
        for each in self._settings():
            lines = f"# {each.reason}\n" if each.reason else ""
            lines += tomli_w.dumps({each.key: each.value})
            tables[each.table] = tables.get(each.table, "") + lines
        sections = [f"[{name}]\n{lines}" for name, lines in tables.items()]
        return "\n".join([NO_SMOKE_TEST + tomli_w.dumps(top), *sections])

    def _settings(self) -> list[Setting]:
        settings = list(settings_for(self.found))
        if not compiles_anything(self.found):
            settings = [each for each in settings if each.table not in ("cuda", "cost", "wheel")]
            settings += [
                Setting("cuda", "kernels", "none"),
                Setting("wheel", "local-tag", False, "It is plain Python, so any torch will do."),
                Setting("wheel", "torch-abi", "none"),
                Setting("check", "smoke", PURE_SMOKE_TEST.format(name=self.name)),
            ]
        level = Setting("proof", "level", "not yet built")
        return [*settings, level, Setting("proof", "detail", self.proof)]


def compiles_anything(found: Survey) -> bool:
    return found.is_extension or (found.builds_extensions and found.has_sources)


def keep_draft(draft: Draft) -> RecipeFile:
    """Save a draft for its source. One that is there already stays, with whatever was edited."""
    source = {key: value for key, value in draft.pin.items() if key != "version"}
    path = drafts_dir() / draft.name / json_digest(source)[:16] / f"{draft.name}.toml"
    if not path.exists():
        write_atomically(path, draft.text.encode())
    return load_recipe(str(path))


def reloaded(recipe_file: RecipeFile) -> RecipeFile:
    """Read a draft again, since a build may have completed it."""
    fresh = load_recipe(str(recipe_file.path))
    source = recipe_file.source and replace(recipe_file.source, pin=fresh.recipe.pin[0])
    return replace(fresh, source=source)


def draft_behind(name: str, source: SourceRecord) -> RecipeFile | None:
    """Find the draft that a wheel was built from."""
    paths: list[Path] = [path for path in drafts_dir().glob("*/*/*.toml") if path.stem == name]
    wanted = source.sdist_sha256 or source.commit, source.subdirectory, bool(source.label)
    for recipe_file in map(load_recipe, map(str, sorted(paths))):
        pin = recipe_file.recipe.pin[0]
        if (pin.identity, pin.subdirectory, pin.unreleased) == wanted:
            return recipe_file
    return None

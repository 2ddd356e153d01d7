"""The recipe of the package in a directory: what its files say, and its `[tool.cuwheels]`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.fetch.local_tree import read_tree
from cuwheels.fetch.sources import pack_tree, require_project, stored_path, version_in
from cuwheels.model.base import validate
from cuwheels.model.lock import LOCK_DIR
from cuwheels.model.recipe import ProjectRecipe
from cuwheels.model.sources import SourceChoice, TreePin
from cuwheels.plan.catalog import RecipeFile, load_recipe_files
from cuwheels.plan.source_tree.draft import settings_for, takes_version_from_git
from cuwheels.plan.source_tree.history import has_changes, read_history
from cuwheels.plan.source_tree.metadata import NO_VERSION
from cuwheels.plan.source_tree.survey import Survey, survey
from cuwheels.plan.text_files import read_toml

SETTINGS_FILE = "pyproject.toml"


def own_settings(root: Path) -> object:
    """The `[tool.cuwheels]` of the package in a directory, or None."""
    path = root / SETTINGS_FILE
    if not path.exists():
        return None
    return read_toml(path).get("tool", {}).get("cuwheels")


def project_recipe(root: Path, ctx: Context) -> RecipeFile:
    require_project(root)
    path = root / SETTINGS_FILE
    found = survey(root)
    settings = own_settings(root)
    if settings is None:
        settings = {}
    if not isinstance(settings, dict) or "pin" in settings:
        raise BadInput(
            f"{path}: tool.cuwheels must be a table, with no pin.",
            "The source is this directory. docs/how-to/your-extension.md has an example.",
        )
    name = settings.get("name") or found.metadata.name
    if not name:
        raise BadInput(f"No package name was found in {root}.", _add_to(path, 'name = "my-ext"'))
    name = canonicalize_name(str(name))
    source = _source(root, name, settings.get("version-file"), found, ctx)
    drafted = {"format": 1, "name": name, "pin": [source.pin]}
    tables = _merged(drafted | _drafted_tables(found), settings)
    recipe = validate(f"{path}, under [tool.cuwheels]", tables, ProjectRecipe)
    return replace(load_recipe_files(path, recipe), source=source, lock_dir=root / LOCK_DIR)


def _source(
    root: Path, name: str, version_file: object, found: Survey, ctx: Context
) -> SourceChoice:
    tree = read_tree(root)
    history = read_history(root, name)
    digest = pack_tree(tree, ctx)
    version = found.metadata.version
    if version_file:
        version = version_in(stored_path(digest, ctx), str(version_file))
    elif (
        history
        and history.releases
        and (takes_version_from_git(found) or version in (None, NO_VERSION))
    ):
        version = str(max(history.tagged_releases or history.releases))
    if not version:
        fix = _add_to(root / SETTINGS_FILE, 'version-file = "path/to/it"')
        raise BadInput(f"No version was found in {root}, or in its tags.", fix)
    is_changed = history is None or has_changes(root, tree.files, ignored=LOCK_DIR)
    commit = history.commit if history and not is_changed else None
    fields = {"version": version, "sdist-sha256": digest, "commit": commit}
    pin = validate(str(root), fields, TreePin)
    if history is None:
        return SourceChoice(pin, f"src{digest[:7]}", tuple(tree.left_out), root)
    label = history.label(version, digest if is_changed else None)
    is_shallow = bool(label) and history.is_shallow
    return SourceChoice(pin, label, tuple(tree.left_out), root, is_shallow)


def _drafted_tables(found: Survey) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for setting in settings_for(found):
        table = tables
        for name in setting.table.split("."):
            table = table.setdefault(name, {})
        table[setting.key] = setting.value
    return tables


def _merged(drafted: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The author's keys win, but their `requires` add to what the project itself declares."""
    merged = dict(drafted)
    for key, value in settings.items():
        old = drafted.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = _merged(old, value)
        elif key == "requires" and isinstance(old, list) and isinstance(value, list):
            value = [*old, *value]
        merged[key] = value
    return merged


def _add_to(path: Path, line: str) -> str:
    return f"Add `{line}` under [tool.cuwheels] in {path}."

"""A recipe that adds to another."""

from pathlib import Path
from typing import Any

from cuwheels.model.recipe import LOCKED_KEYS, BuildTable, Changes

Table = dict[str, Any]
# An override cannot hold these.
_FIXED_KEYS = {*LOCKED_KEYS, "name", "beside", "follows"}


def extended(base: Table, base_directory: Path, own: Table) -> Table:
    """Merge the tables of two recipes. The own keys go last, as one more override."""
    merged = _with_absolute_paths(base, base_directory)
    inherited = merged.get("override", [])
    if "pin" in own:
        inherited = [each for each in inherited if not each.get("pinned")]
    # Whether targets may share PTX was found out for the unchanged source.
    last: Table = {"cuda": {"shared-ptx": []}}
    for key, value in own.items():
        if key in Changes.model_fields and isinstance(value, dict):
            table = merged.setdefault(key, {})
            if key == "build":
                table.setdefault("requires", list(BuildTable().requires))
            merged[key] = _added(table, {k: v for k, v in value.items() if k in _FIXED_KEYS})
            last.setdefault(key, {}).update({k: value[k] for k in value if k not in _FIXED_KEYS})
        elif key == "pin":
            merged[key] = value
        elif key != "override":
            merged = _added(merged, {key: value})
    own_overrides = own.get("override", [])
    if not isinstance(own_overrides, list):
        return merged | {"override": own_overrides}
    return merged | {"override": [*inherited, last, *own_overrides]}


def _added(base: Table, own: Table) -> Table:
    """Lists and tables are added to. Anything else is replaced."""
    merged = dict(base)
    for key, value in own.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = _added(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            value = [*old, *value]
        merged[key] = value
    return merged


def _with_absolute_paths(recipe: Table, directory: Path) -> Table:
    for holder in [recipe, *recipe.get("override", ()), *recipe.get("variant", {}).values()]:
        build = holder.get("build", {})
        if "patches" in build:
            build["patches"] = [str(directory / path) for path in build["patches"]]
        if "before" in build:
            build["before"] = str(directory / build["before"])
    if "gpu" in recipe.get("check", {}):
        recipe["check"]["gpu"] = str(directory / recipe["check"]["gpu"])
    for pin in recipe["pin"]:
        if pin.get("git", "").startswith("."):
            pin["git"] = str((directory / pin["git"]).resolve())
    return recipe

"""Making a wheel's libraries find what they need on a user's machine, and nothing of ours."""

import os
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

from cuwheels.binary.elf import Binary, read_file
from cuwheels.errors import BuildFailed
from cuwheels.files import file_digest
from cuwheels.plan import Plan
from cuwheels.run.site import Site


def link_libraries(tree: Path, plan: Plan, site: Site) -> None:
    """`tree` is the unpacked wheel, in the site's work folder."""
    rules = plan.recipe.wheel
    bundle = tree / f"{plan.recipe.wheel_name.replace('-', '_')}.libs"
    pending = [(path, binary) for path in sorted(tree.rglob("*")) if (binary := read_file(path))]
    while pending:
        path, binary = pending.pop()
        changes, folders = [], [tree / folder for folder in rules.rpath if binary.needed]
        for name in binary.needed:
            if any(fnmatchcase(name, pattern) for pattern in rules.bundle):
                copy, is_new = _bundled(name, bundle, site)
                if is_new and (library := read_file(copy)):
                    _patch(copy, ["--set-soname", copy.name], site)
                    pending.append((copy, library))
                changes += ["--replace-needed", name, copy.name]
                folders.append(bundle)
        if changes:
            _patch(path, changes, site)
        _set_rpath(path, binary, folders, site)


def _bundled(name: str, bundle: Path, site: Site) -> tuple[Path, bool]:
    """Under a name of its own, so that an older copy that is already loaded cannot stand in."""
    original = site.host("prefix") / "lib" / name if "prefix" in site.mounts else None
    if not (original and original.is_file()):
        raise BuildFailed(f"{name} is to be bundled, but is not there.", "Add it to build.conda.")
    stem, _, ending = name.partition(".")
    copy = bundle / f"{stem}-{file_digest(original)[:8]}.{ending}"
    if copy.exists():
        return copy, False
    bundle.mkdir(exist_ok=True)
    shutil.copyfile(original, copy)
    copy.chmod(0o755)
    return copy, True


def _set_rpath(path: Path, binary: Binary, folders: list[Path], site: Site) -> None:
    own = [entry for entry in binary.rpath if entry not in binary.outside_rpath]
    added = [f"$ORIGIN/{os.path.relpath(folder, path.parent)}" for folder in folders]
    entries = tuple(dict.fromkeys([*own, *added]))
    if entries == binary.rpath:
        return
    # Setting it wipes the old text, which removing it would leave in the file.
    _patch(path, ["--force-rpath", "--set-rpath", ":".join(entries)], site)
    if not entries:
        _patch(path, ["--remove-rpath"], site)


def _patch(path: Path, options: list[str], site: Site) -> None:
    relative = path.relative_to(site.host("work"))
    site.run(f"Relinking {path.name}", site.seen("tools") / "bin/patchelf", *options, relative)

"""From the wheel that upstream builds to the one that users get.

It gets its version, requirements, tags and record. Its libraries are relinked to find what they
need on a user's machine, and nothing of ours.
"""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.build.metadata import requires_torch, with_fields, with_requirements, with_torch
from cuwheels.build.sbom import SBOM_FILE, make_sbom, vendored_component
from cuwheels.build.vendored import VendoredCode
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.errors import BuildFailed
from cuwheels.model.record import RECORD_FILE, Record
from cuwheels.plan.plan import Plan
from cuwheels.util import file_digest, write_atomically
from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.elf import Binary, read_file


@dataclass(frozen=True)
class Additions:
    """What goes into a wheel besides upstream's files."""

    record: Record
    torch: str | None
    """The version to require."""
    vendored: Sequence[VendoredCode]


def finish_wheels(
    raw: Sequence[Path], plan: Plan, additions: Additions, workspace: Workspace
) -> list[Path]:
    """Return the tagged wheel, then those beside it. Their platform tags are not yet proven."""
    built = [parse_wheel_filename(path.name)[:2] for path in raw]
    version = Version(Version(plan.version).public)
    wanted = [(name, version) for name in plan.recipe.wheel_names]
    found = [(name, Version(made_version.public)) for name, made_version in built]
    if sorted(found) != sorted(wanted):
        made = ", ".join(f"{name} {made_version}" for name, made_version in built) or "no wheel"
        raise BuildFailed(
            f"The source built {made}, but the recipe pins "
            f"{' and '.join(plan.recipe.wheel_names)} {plan.pin.version}.",
            "Correct the pin, or pass ${version} to the build through the recipe's [build.env].",
        )
    by_name = {str(name): path for (name, _), path in zip(built, raw, strict=True)}
    tagged, *beside = (by_name[name] for name in plan.recipe.wheel_names)
    shutil.copy(Path(__file__).with_name("pack.py"), workspace.host_path("work") / "pack.py")
    return [
        _finish(tagged, plan, additions, workspace),
        *(_repack(path, plan, workspace) for path in beside),
    ]


def _finish(raw: Path, plan: Plan, additions: Additions, workspace: Workspace) -> Path:
    name = plan.recipe.wheel_name
    rules = plan.recipe.wheel
    tree = workspace.host_path("work") / "wheel"
    stem = f"{name.replace('-', '_')}-{plan.version}"
    requirements = _unpack(raw, tree)
    for directory in (*tree.glob("*.dist-info"), *tree.glob("*-*.data")):  # they carry the version
        directory.rename(tree / f"{stem}{directory.suffix}")
    _relink(tree, plan, workspace)

    dist_info = tree / f"{stem}.dist-info"
    requirements = with_requirements(requirements, plan.added_requirements)
    if additions.torch:
        requirements = with_torch(requirements, additions.torch, _torch_abi(plan, requirements))
    _edit(dist_info / "METADATA", {"Version": [plan.version], "Requires-Dist": requirements})
    raw_tags = {f"{tag.interpreter}-{tag.abi}" for tag in parse_wheel_filename(raw.name)[3]}
    if rules.python_tag:
        python_tags = [rules.python_tag]
    else:
        python_tags = sorted(raw_tags)
    platform = plan.platform.manylinux_tag(plan.stack.glibc)
    full_tags = [f"{tag}-{platform}" for tag in python_tags]
    _edit(dist_info / "WHEEL", {"Root-Is-Purelib": ["false"], "Tag": full_tags})
    record = additions.record
    write_atomically(dist_info / RECORD_FILE, as_json_file(record.model_dump(mode="json")))
    sbom = make_sbom(record, name, list(map(vendored_component, additions.vendored)))
    write_atomically(dist_info / SBOM_FILE, as_json_file(sbom))
    for code in additions.vendored:
        for file, text in code.texts.items():
            write_atomically(dist_info / "licenses/vendored" / code.name / file, text)

    parts = zip(*(tag.split("-") for tag in python_tags), strict=True)
    interpreters, abis = (".".join(sorted(set(part))) for part in parts)
    return _pack(tree, f"{stem}-{interpreters}-{abis}-{platform}.whl", plan, workspace)


def _torch_abi(plan: Plan, requirements: list[str]) -> str:
    """Which torch to require. On a stack that builds its own, only that one is ever tried."""
    abi = plan.recipe.wheel.torch_abi
    needs_torch = abi != "none" or requires_torch(requirements)
    if plan.stack.torch_recipe and needs_torch:
        return "exact"
    return abi


def _repack(raw: Path, plan: Plan, workspace: Workspace) -> Path:
    """Pack a pure wheel with no record, so that every plan gives it the same bytes."""
    if not raw.name.endswith("-none-any.whl"):
        raise BuildFailed(f"{raw.name} is not pure Python.", "Take it out of wheel.beside.")
    tree = workspace.host_path("work") / raw.stem
    _unpack(raw, tree)
    return _pack(tree, raw.name, plan, workspace)


def _unpack(raw: Path, tree: Path) -> list[str]:
    """Unpack a wheel, and return its requirements."""
    with open_wheel(raw) as wheel:
        for name in wheel.names:
            member = wheel.archive.getinfo(name)
            path = Path(wheel.archive.extract(member, tree))
            path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
        return wheel.headers("METADATA").get_all("Requires-Dist", [])


def _pack(tree: Path, file_name: str, plan: Plan, workspace: Workspace) -> Path:
    number = plan.build_number
    if number:
        parts = file_name.split("-")
        file_name = "-".join([*parts[:2], str(number), *parts[-3:]])
        _edit(next(tree.glob("*.dist-info/WHEEL")), {"Build": [str(number)]})
    workspace.run("Packing the wheel", workspace.python, "-I", "pack.py", tree.name, file_name)
    return workspace.host_path("work") / file_name


def _edit(path: Path, fields: dict[str, list[str]]) -> None:
    text = path.read_text(encoding="utf-8")
    for name, values in fields.items():
        text = with_fields(text, name, values)
    path.write_text(text, encoding="utf-8")


def as_json_file(value: object) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def _relink(tree: Path, plan: Plan, workspace: Workspace) -> None:
    """Bundle libraries into the unpacked wheel `tree`, and leave only RPATHs inside it."""
    rules = plan.recipe.wheel
    bundle = tree / f"{plan.recipe.wheel_name.replace('-', '_')}.libs"
    pending = [(path, binary) for path in sorted(tree.rglob("*")) if (binary := read_file(path))]
    while pending:
        path, binary = pending.pop()
        changes = []
        directories = [tree / directory for directory in rules.rpath if binary.needed]
        for name in binary.needed:
            if any(fnmatchcase(name, pattern) for pattern in rules.bundle):
                copy, is_new = _bundled(name, bundle, workspace)
                library = read_file(copy) if is_new else None
                if library:
                    _patchelf(copy, ["--set-soname", copy.name], workspace)
                    pending.append((copy, library))
                changes += ["--replace-needed", name, copy.name]
                directories.append(bundle)
        if changes:
            _patchelf(path, changes, workspace)
        _set_rpath(path, binary, directories, workspace)


def _bundled(name: str, bundle: Path, workspace: Workspace) -> tuple[Path, bool]:
    """Copy a library in under a new name, so that an older one that is loaded is not used."""
    prefix = workspace.mounts.get("prefix")
    original = prefix.host / "lib" / name if prefix else None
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


def _set_rpath(path: Path, binary: Binary, directories: list[Path], workspace: Workspace) -> None:
    kept = [entry for entry in binary.rpath if entry not in binary.outside_rpath]
    added = [f"$ORIGIN/{os.path.relpath(directory, path.parent)}" for directory in directories]
    entries = tuple(dict.fromkeys([*kept, *added]))
    if entries == binary.rpath:
        return
    # Setting it wipes the old text, which removing it would leave in the file.
    _patchelf(path, ["--force-rpath", "--set-rpath", ":".join(entries)], workspace)
    if not entries:
        _patchelf(path, ["--remove-rpath"], workspace)


def _patchelf(path: Path, options: list[str], workspace: Workspace) -> None:
    relative = path.relative_to(workspace.host_path("work"))
    workspace.run(
        f"Relinking {path.name}",
        workspace.container_path("tools") / "bin/patchelf",
        *options,
        relative,
    )

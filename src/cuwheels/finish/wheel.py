"""Giving freshly built wheels their version, requirements, tags and record."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.binary.wheel import open_wheel
from cuwheels.errors import BuildFailed
from cuwheels.finish import pack
from cuwheels.finish.libraries import link_libraries
from cuwheels.finish.metadata import requires_torch, with_fields, with_requirements, with_torch
from cuwheels.finish.sbom import SBOM_FILE, make_sbom
from cuwheels.plan import Plan
from cuwheels.run.site import Site
from cuwheels.spec.record import RECORD_FILE, Record


def finish_wheels(
    raw: Sequence[Path], plan: Plan, record: Record, torch: str | None, site: Site
) -> list[Path]:
    """Return the tagged wheel, then those beside it. Their platform tags are not yet proven."""
    built = [parse_wheel_filename(path.name)[:2] for path in raw]
    version = Version(Version(plan.version).public)
    wanted = [(name, version) for name in plan.recipe.wheel_names]
    if sorted((name, Version(own.public)) for name, own in built) != sorted(wanted):
        made = ", ".join(f"{name} {own}" for name, own in built) or "no wheel"
        raise BuildFailed(
            f"The source built {made}, but the recipe pins "
            f"{' and '.join(plan.recipe.wheel_names)} {plan.pin.version}.",
            "Correct the pin, or pass ${version} to the build through the recipe's [build.env].",
        )
    by_name = {str(name): path for (name, _), path in zip(built, raw, strict=True)}
    tagged, *beside = (by_name[name] for name in plan.recipe.wheel_names)
    shutil.copy(pack.__file__, site.host("work") / "pack.py")
    return [
        _finish(tagged, plan, record, torch, site),
        *(_repack(path, plan, site) for path in beside),
    ]


def _finish(raw: Path, plan: Plan, record: Record, torch: str | None, site: Site) -> Path:
    name, rules = plan.recipe.wheel_name, plan.recipe.wheel
    tree, stem = site.host("work") / "wheel", f"{name.replace('-', '_')}-{plan.version}"
    requirements = _unpack(raw, tree)
    for folder in (*tree.glob("*.dist-info"), *tree.glob("*-*.data")):  # they carry the version
        folder.rename(tree / f"{stem}{folder.suffix}")
    link_libraries(tree, plan, site)

    dist_info = tree / f"{stem}.dist-info"
    requirements = with_requirements(requirements, plan.added_requirements)
    if torch:
        requirements = with_torch(requirements, torch, _torch_abi(plan, requirements))
    _edit(dist_info / "METADATA", {"Version": [plan.version], "Requires-Dist": requirements})
    own_tags = {f"{tag.interpreter}-{tag.abi}" for tag in parse_wheel_filename(raw.name)[3]}
    python_tags = [rules.python_tag] if rules.python_tag else sorted(own_tags)
    platform = plan.stack.platform_tag
    full_tags = [f"{tag}-{platform}" for tag in python_tags]
    _edit(dist_info / "WHEEL", {"Root-Is-Purelib": ["false"], "Tag": full_tags})
    _write_json(dist_info / RECORD_FILE, record.model_dump(mode="json"))
    _write_json(dist_info / SBOM_FILE, make_sbom(record, name))

    parts = zip(*(tag.split("-") for tag in python_tags), strict=True)
    interpreters, abis = (".".join(sorted(set(part))) for part in parts)
    return _pack(tree, f"{stem}-{interpreters}-{abis}-{platform}.whl", plan, site)


def _torch_abi(plan: Plan, requirements: list[str]) -> str:
    """Whatever needs torch on a stack that builds its own is only tried with that very torch."""
    abi = plan.recipe.wheel.torch_abi
    needs_torch = abi != "none" or requires_torch(requirements)
    return "exact" if plan.stack.torch_recipe and needs_torch else abi


def _repack(raw: Path, plan: Plan, site: Site) -> Path:
    """It gets no record: its name is the same for every plan, so its bytes have to be too."""
    if not raw.name.endswith("-none-any.whl"):
        raise BuildFailed(f"{raw.name} is not pure Python.", "Take it out of wheel.beside.")
    tree = site.host("work") / raw.stem
    _unpack(raw, tree)
    return _pack(tree, raw.name, plan, site)


def _unpack(raw: Path, tree: Path) -> list[str]:
    """Return the wheel's requirements."""
    with open_wheel(raw) as wheel:
        for name in wheel.names:
            member = wheel.archive.getinfo(name)
            path = Path(wheel.archive.extract(member, tree))
            path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
        return wheel.headers("METADATA").get_all("Requires-Dist", [])


def _pack(tree: Path, file_name: str, plan: Plan, site: Site) -> Path:
    if number := plan.build_number:
        parts = file_name.split("-")
        file_name = "-".join([*parts[:2], str(number), *parts[-3:]])
        _edit(next(tree.glob("*.dist-info/WHEEL")), {"Build": [str(number)]})
    site.run("Packing the wheel", site.python, "-I", "pack.py", tree.name, file_name)
    return site.host("work") / file_name


def _edit(path: Path, fields: dict[str, list[str]]) -> None:
    text = path.read_text(encoding="utf-8")
    for name, values in fields.items():
        text = with_fields(text, name, values)
    path.write_text(text, encoding="utf-8")


def _write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n")

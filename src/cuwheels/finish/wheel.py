"""Giving a freshly built wheel its version, requirements, tags and record."""

import json
import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.binary.elf import Binary
from cuwheels.binary.wheel import Wheel, open_wheel
from cuwheels.errors import BuildFailed
from cuwheels.finish import pack
from cuwheels.finish.metadata import with_fields, with_torch
from cuwheels.finish.sbom import SBOM_FILE, make_sbom
from cuwheels.plan import Plan
from cuwheels.run.site import Site
from cuwheels.spec.record import RECORD_FILE, Record


def finish_wheel(raw: Path, plan: Plan, record: Record, site: Site) -> Path:
    """Return the finished wheel, in the site's work folder. Its platform tag is not yet proven."""
    name, version, _, tags = parse_wheel_filename(raw.name)
    if name != plan.name or Version(version.public) != Version(Version(plan.version).public):
        raise BuildFailed(
            f"The source built {name} {version}, but the recipe pins {plan.name} "
            f"{plan.pin.version}.",
            "Correct the pin, or pass ${version} to the build through the recipe's [build.env].",
        )
    tree = site.host("work") / "wheel"
    stem = f"{name.replace('-', '_')}-{plan.version}"
    with open_wheel(raw) as wheel:
        _unpack(wheel, tree, stem)
        requirements = wheel.headers("METADATA").get_all("Requires-Dist", [])
        for binary in wheel.binaries():
            _drop_build_paths(binary, _renamed(binary.path, wheel, stem), site)

    dist_info = tree / f"{stem}.dist-info"
    torch = next(package.version for package in record.pypi["build"] if package.name == "torch")
    requirements = with_torch(requirements, torch, plan.recipe.wheel.torch_abi)
    _edit(dist_info / "METADATA", {"Version": [plan.version], "Requires-Dist": requirements})
    platform = plan.stack.platform_tag
    python_tags = sorted({(tag.interpreter, tag.abi) for tag in tags})
    full_tags = [f"{interpreter}-{abi}-{platform}" for interpreter, abi in python_tags]
    _edit(dist_info / "WHEEL", {"Root-Is-Purelib": ["false"], "Tag": full_tags})
    _write_json(dist_info / RECORD_FILE, record.model_dump(mode="json"))
    _write_json(dist_info / SBOM_FILE, make_sbom(record))

    interpreters, abis = (".".join(sorted(set(part))) for part in zip(*python_tags, strict=True))
    file_name = f"{stem}-{interpreters}-{abis}-{platform}.whl"
    shutil.copy(pack.__file__, site.host("work") / "pack.py")
    site.run("Packing the wheel", site.python, "-I", "pack.py", "wheel", file_name)
    return site.host("work") / file_name


def _unpack(wheel: Wheel, tree: Path, stem: str) -> None:
    for name in wheel.names:
        member = wheel.archive.getinfo(name)
        path = Path(wheel.archive.extract(member, tree))
        path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    for folder in list(tree.iterdir()):
        folder.rename(tree / _renamed(folder.name, wheel, stem))


def _renamed(path: str, wheel: Wheel, stem: str) -> str:
    """The .dist-info and .data folders carry the version in their names."""
    old = wheel.dist_info.removesuffix(".dist-info")
    is_versioned = path.partition("/")[0] in (f"{old}.dist-info", f"{old}.data")
    return stem + path.removeprefix(old) if is_versioned else path


def _drop_build_paths(binary: Binary, path: str, site: Site) -> None:
    relative = [entry for entry in binary.rpath if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    if len(relative) == len(binary.rpath):
        return
    what, patchelf = f"Cleaning the RPATH of {path}", site.seen("tools") / "bin/patchelf"
    # Setting it wipes the old text, which removing it would leave in the file.
    site.run(what, patchelf, "--force-rpath", "--set-rpath", ":".join(relative), f"wheel/{path}")
    if not relative:
        site.run(what, patchelf, "--remove-rpath", f"wheel/{path}")


def _edit(path: Path, fields: dict[str, list[str]]) -> None:
    text = path.read_text(encoding="utf-8")
    for name, values in fields.items():
        text = with_fields(text, name, values)
    path.write_text(text, encoding="utf-8")


def _write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n")

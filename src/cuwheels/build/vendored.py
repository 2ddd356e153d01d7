"""Other projects' code in a wheel, and the licence texts that have to go with it."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from string import Template

from cuwheels.context import Context
from cuwheels.envs.runners.workspace import Workspace, site_packages
from cuwheels.errors import BuildFailed
from cuwheels.fetch import conda
from cuwheels.model.lock import CondaPackage
from cuwheels.model.recipe import Vendored
from cuwheels.plan.resolve import Build

HEADER_SUFFIXES = (".h", ".hpp", ".cuh")
_OPENING_COMMENT = re.compile(rb"\s*(/\*.*?\*/|(//[^\n]*\n)+)", re.S)


@dataclass(frozen=True)
class VendoredCode:
    name: str
    license: str
    texts: dict[str, bytes]
    """By file name."""
    version: str | None = None


def read_vendored(build: Build, workspace: Workspace, ctx: Context) -> list[VendoredCode]:
    """Read the licences. This comes before the build, which could put links in their place."""
    plan = build.plan
    found = []
    for vendored in plan.recipe.vendored:
        text = _licence_text(vendored, build, workspace)
        problem = f"The licence of {vendored.name} is not in {vendored.file}."
        if text:
            found.append(VendoredCode(vendored.name, vendored.license, {"LICENSE": text}))
        elif plan.is_pinned:
            raise BuildFailed(problem, "Correct the recipe's [[vendored]] table.")
        else:  # another version may not hold that code at all
            ctx.events.warning(f"{problem} The wheel will not name that project.")
    for package in build.locks.recipe.conda.get("build", ()) if plan.recipe.wheel.bundle else ():
        found += _bundled(package, plan.recipe.wheel.bundle, ctx)
    return found


def _licence_text(vendored: Vendored, build: Build, workspace: Workspace) -> bytes | None:
    work = workspace.host_path("work").resolve()
    places = {
        "sources": work / "sources",
        "site_packages": site_packages(workspace.target.host, build.plan.python).resolve(),
    }
    path = (work / "src" / Template(vendored.file).substitute(places)).resolve()
    if not (path.is_file() and any(map(path.is_relative_to, [work, places["site_packages"]]))):
        return None
    if path.suffix not in HEADER_SUFFIXES:
        return path.read_bytes()
    comment = _OPENING_COMMENT.match(path.read_bytes())
    return comment[1] + b"\n" if comment else None


def _bundled(package: CondaPackage, patterns: tuple[str, ...], ctx: Context) -> list[VendoredCode]:
    """Describe a package from conda-forge, if the wheel may bundle one of its libraries."""
    root = conda.unpacked(package, ctx)
    libraries = [path.name for path in root.glob("lib/*.so*")]
    if not any(fnmatchcase(name, pattern) for name in libraries for pattern in patterns):
        return []
    index = json.loads((root / "info/index.json").read_bytes())
    directory = root / "info/licenses"
    files = filter(Path.is_file, sorted(directory.rglob("*")))
    texts = {str(path.relative_to(directory)): path.read_bytes() for path in files}
    return [VendoredCode(package.name, index.get("license", "unknown"), texts, package.version)]

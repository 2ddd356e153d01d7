"""What a source tree says about itself, read without running any of it."""

import configparser
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_VERSION = r"""(?:\A\s*|\bversion\W*=\s*["']|^__version__\W*=\s*["'])(\d[\w.!]*)"""
# Folders that hold an __init__.py, but are not what gets installed.
_NOT_PACKAGES = {"test", "tests", "docs", "examples", "benchmarks", "tools", "scripts"}


@dataclass(frozen=True)
class Survey:
    name: str | None
    version: str | None
    version_file: str | None
    repository: str | None
    build_requires: list[str]
    requires: list[str]
    packages: list[str]
    extensions: list[str]
    """The modules that setup.py gives to CUDAExtension."""
    switches: list[str]
    """Environment variables such as FORCE_CUDA or X_FORCE_BUILD."""
    has_own_targets: bool
    kernel_files: int


def survey(tree: Path) -> Survey:
    setup, info = _text(tree / "setup.py"), HeaderParser().parsestr(_text(tree / "PKG-INFO"))
    pyproject: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):  # the build will say so
        pyproject = tomllib.loads(_text(tree / "pyproject.toml"))
    project, config = pyproject.get("project", {}), configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(_text(tree / "setup.cfg"))
    roots = [*tree.glob("*/__init__.py"), *tree.glob("src/*/__init__.py")]
    inits = sorted(path for path in roots if path.parent.name not in _NOT_PACKAGES)
    candidates = [tree / "version.txt", *inits, tree / "pyproject.toml", tree / "setup.py"]
    versions = {path: found for path in candidates if (found := _first(_VERSION, _text(path)))}
    links = "\n".join([*info.get_all("Project-URL", []), info.get("Home-page", "")])
    listed = _first(r"install_requires\s*=\s*\[(.*?)\]\s*[,)]", setup, re.DOTALL) or ""
    declared = info.get_all("Requires-Dist") or project.get("dependencies")
    return Survey(
        name=info.get("Name")
        or project.get("name")
        or config.get("metadata", "name", fallback=None)
        or _first(r"""\bsetup\(\s*name\s*=\s*["']([\w.-]+)""", setup)
        or _first(r"""^PACKAGE_NAME\s*=\s*["']([\w.-]+)""", setup),
        version=info.get("Version") or next(iter(versions.values()), None),
        version_file=next((str(path.relative_to(tree)) for path in versions), None),
        repository=_first(r"(https://git(?:hub|lab)\.com/[\w.-]+/[\w.-]+)", links),
        build_requires=_beyond_torch(pyproject.get("build-system", {}).get("requires", [])),
        requires=_beyond_torch(declared or re.findall(r"""["']([^"']+)["']""", listed)),
        packages=[path.parent.name for path in inits],
        extensions=_unique(r"""CUDAExtension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""", setup),
        switches=_unique(r"""["'](\w*FORCE_(?:BUILD|CUDA))["']""", setup),
        has_own_targets="arch=compute_" in setup,
        kernel_files=len(_unique(r"""["']([^"'*]+\.cu)["']""", setup)),
    )


def _beyond_torch(requirements: list[str]) -> list[str]:
    """Without torch, which the stack decides, and without what only an extra needs."""
    kept = []
    for text in requirements:
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if canonicalize_name(requirement.name) != "torch" and "extra" not in str(
                requirement.marker
            ):
                kept.append(str(requirement))
    return kept


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _first(pattern: str, text: str, flags: int = re.MULTILINE) -> str | None:
    match = re.search(pattern, text, flags)
    return match[1] if match else None


def _unique(pattern: str, text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(pattern, text)))

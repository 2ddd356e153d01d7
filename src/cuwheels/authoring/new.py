"""Writing a first recipe for an ordinary torch extension."""

import configparser
import re
import tempfile
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cuwheels.catalog import StackFile, load_recipe, recipe_names, user_dir
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.fetch.git import export_ref, list_tags
from cuwheels.fetch.http import newest_of, released_versions
from cuwheels.fetch.sources import download_sdist, stored_path, unpack_source
from cuwheels.files import write_atomically
from cuwheels.model.base import as_version
from cuwheels.model.recipe import BuildTable
from cuwheels.platforms import DEFAULT_PLATFORM
from cuwheels.resolve import Locker

_VERSION = r"""(?:\A\s*|\bversion\W*=\s*["']|^__version__\W*=\s*["'])(\d[\w.!]*)"""
# Directories that hold an __init__.py, but are not what gets installed.
_NOT_PACKAGES = {"test", "tests", "docs", "examples", "benchmarks", "tools", "scripts"}
TomlTable = dict[str, object]


@dataclass(frozen=True)
class Survey:
    """What a source tree says about itself, read without running any of it."""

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
    setup, info = _read(tree / "setup.py"), HeaderParser().parsestr(_read(tree / "PKG-INFO"))
    pyproject: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):  # the build will say so
        pyproject = tomllib.loads(_read(tree / "pyproject.toml"))
    project, config = pyproject.get("project", {}), configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(_read(tree / "setup.cfg"))
    roots = [*tree.glob("*/__init__.py"), *tree.glob("src/*/__init__.py")]
    inits = sorted(path for path in roots if path.parent.name not in _NOT_PACKAGES)
    candidates = [tree / "version.txt", *inits, tree / "pyproject.toml", tree / "setup.py"]
    versions = {path: found for path in candidates if (found := _first(_VERSION, _read(path)))}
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
    """Drop torch, which the stack decides, and whatever only an extra needs."""
    kept = []
    for text in requirements:
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if canonicalize_name(requirement.name) != "torch" and "extra" not in str(
                requirement.marker
            ):
                kept.append(str(requirement))
    return kept


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _first(pattern: str, text: str, flags: int = re.MULTILINE) -> str | None:
    match = re.search(pattern, text, flags)
    return match[1] if match else None


def _unique(pattern: str, text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(pattern, text)))


def write_new_recipe(
    source: str, ref: str | None, out: Path | None, stack_file: StackFile, ctx: Context
) -> Path:
    """Write and lock the recipe, by default among the user's own. It never replaces another."""
    ctx.events.stage(f"read {source}")
    name, text = draft_recipe(source, ref, ctx)
    path = (out or user_dir("recipes")).absolute() / f"{name}.toml"
    if path.exists() or (out is None and name in recipe_names()):
        existing = path if path.exists() else load_recipe(name).path
        raise BadInput(f"{existing} already exists.", "Use it, or choose another --out.")
    write_atomically(path, text.encode())
    ctx.events.note(f"Wrote {path}. Read it, and give its smoke test something to assert.")
    locker = Locker(stack_file, DEFAULT_PLATFORM, ctx)
    locker.locks(load_recipe(str(path)), stack_file.stack.pythons[0])
    return path


def draft_recipe(source: str, ref: str | None, ctx: Context) -> tuple[str, str]:
    """Return the name and text of a recipe for a PyPI name or a git URL."""
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        is_name = re.fullmatch(r"[A-Za-z0-9][\w.-]*", source)
        pin, archive = (
            _from_pypi(source, ref, ctx) if is_name else _from_git(source, ref, Path(scratch))
        )
        unpack_source(archive, (), Path(scratch, "tree"))
        found = survey(Path(scratch, "tree"))
    version = pin.get("version") or found.version or as_version(str(pin.get("tag")))
    if not found.name or not version:
        raise BadInput(
            f"No {'version' if found.name else 'package name'} was found in {source}.",
            "Write the recipe by hand: docs/recipes.md has a short example.",
        )
    if found.repository and "git" not in pin:
        pin["git"] = found.repository  # for --ref
    name = canonicalize_name(found.name)
    return name, _text(name, {"version": str(version)} | pin, found)


def _from_pypi(name: str, ref: str | None, ctx: Context) -> tuple[TomlTable, Path]:
    version = ref or newest_of(released_versions(name, "sdist"))
    digest = version and download_sdist(name, version, None, ctx)
    if not digest:
        raise BadInput(
            f"The package index has no sdist of {name}{f' {ref}' if ref else ''}.",
            "Check the name, or give the URL of its git repository.",
        )
    return {"version": version, "sdist-sha256": digest}, stored_path(digest, ctx)


def _from_git(url: str, ref: str | None, scratch: Path) -> tuple[TomlTable, Path]:
    url = str(Path(url).absolute()) if Path(url).exists() else url
    tags = list_tags(url, scratch)
    ref = ref or newest_of(tags) or "HEAD"
    commit = export_ref(url, ref, scratch / "source.tar")
    tag = next((tag for tag in (ref, f"v{ref}") if tag in tags), None)
    pin: TomlTable = {"git": url, "tag": tag} if tag else {"git": url, "unreleased": True}
    return pin | {"commit": commit}, scratch / "source.tar"


def _text(name: str, pin: TomlTable, found: Survey) -> str:
    asked = {canonicalize_name(Requirement(text).name) for text in found.build_requires}
    usual = [text for text in (*BuildTable().requires, "packaging") if text not in asked]
    top: TomlTable = {"format": 1, "name": name}
    top |= {"version-file": found.version_file} if found.version_file else {}
    sections = [
        tomli_w.dumps(top),
        _section("[[pin]]", pin),
        _section("[build]", {"requires": [*found.build_requires, *usual]}),
    ]
    if found.switches:
        env: TomlTable = {
            name: "TRUE" if name.endswith("BUILD") else "1" for name in found.switches
        }
        why = "Without these, setup.py downloads a prebuilt wheel or leaves the kernels out."
        sections.append(_section("[build.env]", env, why))
    if found.has_own_targets:
        why = "setup.py has its own list of targets. Take this out if a file needs a special one."
        sections.append(_section("[cuda]", {"replace-gencode": True}, why))
    if found.kernel_files:
        sections.append(_section("[cost]", {"kernel-files": found.kernel_files}))
    modules = ["torch", *found.packages, *found.extensions]
    smoke = "".join(f"import {module}\n" for module in dict.fromkeys(modules))
    sections.append(
        _section("[check]", {"requires": found.requires}) + f"smoke = '''\n{smoke}'''\n"
    )
    detail = "The recipe was drafted from the package's build files."
    sections.append(_section("[proof]", {"level": "not yet built", "detail": detail}))
    return "\n".join(sections)


def _section(header: str, table: TomlTable, comment: str = "") -> str:
    return "\n".join(filter(None, [header, comment and f"# {comment}", tomli_w.dumps(table)]))

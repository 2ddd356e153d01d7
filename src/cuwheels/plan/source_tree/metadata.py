"""A package's name, version and requirements, as far as its files write them out."""

import ast
import configparser
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

_VERSION = r"""(?:\A\s*|\bversion\W*=\s*["']|^__version__\W*=\s*["'])(\d[\w.!]*)"""
# Directories whose files are not what gets built and installed.
NOT_PACKAGED = {"test", "tests", "docs", "examples", "benchmarks", "tools", "scripts"}
# What setuptools gives a package that states none.
NO_VERSION = "0.0.0"
_COMPUTED = object()


@dataclass(frozen=True)
class Metadata:
    name: str | None
    version: str | None
    version_file: str | None
    requires: list[str] | None
    """With those of its extras. None if only running the build would tell."""
    build_requires: list[str]
    repository: str | None
    is_version_stated: bool = False
    """Whether the version is given as such, and not just found in a likely file."""

    @property
    def extras(self) -> list[str]:
        named = re.findall(r'extra == "([\w.-]+)"', " ".join(self.requires or ()))
        return list(dict.fromkeys(named))


def read_metadata(tree: Path) -> Metadata:
    info = HeaderParser().parsestr(read_text(tree / "PKG-INFO"))
    pyproject: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):  # the build will say so
        pyproject = tomllib.loads(read_text(tree / "pyproject.toml"))
    project = pyproject.get("project", {})
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(read_text(tree / "setup.cfg"))
    setup = _setup_arguments(read_text(tree / "setup.py"))
    poetry = pyproject.get("tool", {}).get("poetry", {})

    def stated(key: str) -> str | None:
        values = [info[key], project.get(key), config.get("metadata", key, fallback=None)]
        values += [setup.get(key), poetry.get(key)]
        return next((each for each in values if isinstance(each, str) and ":" not in each), None)

    in_files = {path: first_match(_VERSION, read_text(path)) for path in _version_files(tree)}
    in_files = {path: version for path, version in in_files.items() if version}
    version = stated("version") or next(iter(in_files.values()), None)
    is_computed = "version" in {*setup, *project.get("dynamic", ())} or "use_scm_version" in setup
    if setup and not (version or is_computed):
        version = NO_VERSION
    links = "\n".join([*info.get_all("Project-URL", []), info.get("Home-page", "")])
    build_requires = pyproject.get("build-system", {}).get("requires", [])
    return Metadata(
        name=stated("name"),
        version=version,
        version_file=next((str(path.relative_to(tree)) for path in in_files), None),
        requires=_requirements(tree, info, pyproject, config, setup),
        build_requires=valid_requirements(
            [*build_requires, *(_as_list(setup.get("setup_requires")) or ())]
        ),
        is_version_stated=stated("version") is not None,
        repository=first_match(r"(https://git(?:hub|lab)\.com/[\w.-]+/[\w.-]+)", links),
    )


def _version_files(tree: Path) -> list[Path]:
    roots = [*tree.glob("*/__init__.py"), *tree.glob("src/*/__init__.py")]
    inits = sorted(path for path in roots if path.parent.name not in NOT_PACKAGED)
    modules = [path.with_name("version.py") for path in inits]
    return [tree / "version.txt", *inits, *modules, tree / "pyproject.toml", tree / "setup.py"]


def _requirements(
    tree: Path,
    info: Message,
    pyproject: dict[str, Any],
    config: configparser.RawConfigParser,
    setup: dict[str, object],
) -> list[str] | None:
    if info["Requires-Dist"]:
        return valid_requirements(info.get_all("Requires-Dist", []))
    project = pyproject.get("project", {})
    extras = project.get("optional-dependencies", {})
    if project and "dependencies" not in project.get("dynamic", ()):
        return _with_extras(project.get("dependencies", ()), extras)
    dynamic = pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    if "dependencies" in dynamic:
        for extra, table in dynamic.get("optional-dependencies", {}).items():
            extras[extra] = _lines_of(tree, table)
        return _with_extras(_lines_of(tree, dynamic["dependencies"]), extras)
    if info["Name"]:  # in a working tree, this directory may be stale
        for directory in [*tree.glob("*.egg-info"), *tree.glob("*/*.egg-info")]:
            return valid_requirements(PathDistribution(directory).requires or ())
    if config.has_option("options", "install_requires"):
        listed = config.get("options", "install_requires")
        return None if listed.startswith("file:") else valid_requirements(listed.splitlines())
    if not setup:
        return None if "tool" in pyproject else []
    required = _as_list(setup.get("install_requires", setup.get("**", [])))
    given_extras = setup.get("extras_require")
    if isinstance(given_extras, dict):
        extras |= {extra: _as_list(texts) or [] for extra, texts in given_extras.items()}
    return None if required is None else _with_extras(required, extras)


def _lines_of(tree: Path, table: dict[str, Any]) -> list[str]:
    """Read setuptools' `{file = ...}`."""
    names = _as_list(table.get("file")) or ()
    return [line for name in names for line in read_text(tree / name).splitlines()]


def _with_extras(required: Iterable[str], extras: Mapping[str, Iterable[str]]) -> list[str]:
    texts = valid_requirements(required)
    for extra, listed in extras.items():
        for requirement in map(Requirement, valid_requirements(listed)):
            markers = [f'extra == "{extra}"']
            if requirement.marker:
                markers.append(f"({requirement.marker})")
            requirement.marker = None
            texts += valid_requirements([f"{requirement} ; {' and '.join(markers)}"])
    return texts


def valid_requirements(texts: Iterable[str]) -> list[str]:
    """Drop comments, blank lines, and whatever else is no requirement."""
    kept = []
    for text in texts:
        with suppress(InvalidRequirement):
            kept.append(str(Requirement(text.partition(" #")[0].strip())))
    return kept


def _as_list(value: object) -> list[str] | None:
    if isinstance(value, str):
        return value.splitlines()
    if isinstance(value, list | tuple):
        return list(map(str, value))
    return None


def _setup_arguments(script: str) -> dict[str, object]:
    """The keywords of `setup()`. One that the script computes has the value `_COMPUTED`."""
    try:
        module = ast.parse(script)
    except (SyntaxError, ValueError):
        return {"**": _COMPUTED}
    constants = _constants(module)
    arguments = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            for keyword in node.keywords:
                arguments[keyword.arg or "**"] = _value_of(keyword.value, constants)
    return arguments


def _constants(module: ast.Module) -> dict[str, ast.expr]:
    """The names that the script sets once, at its top level, and never adds to."""
    changes: Counter[str] = Counter()
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            changes[node.id] += 1
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "update"):
            changes[ast.unparse(node.value)] += 1
    assigned = (each for each in module.body if isinstance(each, ast.Assign))
    named = {ast.unparse(each.targets[0]): each.value for each in assigned}
    return {name: value for name, value in named.items() if changes[name] == 1}


def _value_of(node: ast.expr, constants: Mapping[str, ast.expr]) -> object:
    if isinstance(node, ast.Name):
        node = constants.get(node.id, node)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return _COMPUTED


def read_text(path: Path) -> str:
    if not path.is_file():
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def first_match(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None

"""Reading a package's build files, without running any of them."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cuwheels.fetch.local_tree import read_tree

_VERSION = r"""(?:\A\s*|\bversion\W*=\s*["']|^__version__\W*=\s*["'])(\d[\w.!]*)"""
# Directories whose files are not what gets built and installed.
_NOT_PACKAGED = {"test", "tests", "docs", "examples", "benchmarks", "tools", "scripts"}
_VENDORED = {"third_party", "3rdparty", "thirdparty"}
_COMPILED = (".cu", ".c", ".cc", ".cpp", ".cxx")


@dataclass(frozen=True)
class Survey:
    name: str | None
    version: str | None
    version_file: str | None
    repository: str | None
    build_requires: list[str]
    requires: list[str] | None
    """None if only running the build would tell."""
    variables: list[str]
    """The names in capitals that the build's scripts quote, which may be of variables."""
    imports: list[str]
    """The modules that setup.py imports."""
    headers: list[str]
    """What the package's own C, C++ and CUDA files include."""
    uses_cmake: bool
    cmake_options: dict[str, bool]
    """Each with whether it is off by default."""
    has_fixed_targets: bool
    uses_torch: bool
    forces_old_cxx: bool
    builds_extensions: bool
    has_sources: bool
    kernel_files: int


def survey(tree: Path) -> Survey:
    setup = _read(tree / "setup.py")
    info = HeaderParser().parsestr(_read(tree / "PKG-INFO"))
    pyproject: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):  # the build will say so
        pyproject = tomllib.loads(_read(tree / "pyproject.toml"))
    project = pyproject.get("project", {})
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(_read(tree / "setup.cfg"))
    files = [p for p in read_tree(tree).files if p.relative_to(tree).parts[0] not in _NOT_PACKAGED]
    first_party = [path for path in files if _VENDORED.isdisjoint(path.relative_to(tree).parts)]
    stated = {path: _first(_VERSION, _read(path)) for path in _version_files(tree)}
    versions = {path: version for path, version in stated.items() if version}
    links = "\n".join([*info.get_all("Project-URL", []), info.get("Home-page", "")])
    build_requires = pyproject.get("build-system", {}).get("requires", [])
    imports = _unique(r"(?m)^\s*(?:from|import) (\w+)", setup)
    scripts = "\n".join([setup, *(_read(p) for name in imports for p in tree.glob(f"{name}/*.py"))])
    cmake_lists = [path for path in first_party if path.name == "CMakeLists.txt"]
    calls_cmake = re.search(r"""["']cmake["']|scikit.build""", " ".join([scripts, *build_requires]))
    uses_cmake = bool(cmake_lists and calls_cmake)
    cmake = "\n".join(map(_read, cmake_lists)) if uses_cmake else ""
    code = (
        _read(path) for path in first_party if path.suffix in (*_COMPILED, ".h", ".hpp", ".cuh")
    )
    requires = info.get_all("Requires-Dist") or _requirements(tree, setup, project)
    return Survey(
        name=info.get("Name")
        or project.get("name")
        or config.get("metadata", "name", fallback=None)
        or _first(r"""\bsetup\(\s*name\s*=\s*["']([\w.-]+)""", setup)
        or _first(r"""^PACKAGE_NAME\s*=\s*["']([\w.-]+)""", setup),
        version=info.get("Version")
        or project.get("version")
        or next(iter(versions.values()), None),
        version_file=next((str(path.relative_to(tree)) for path in versions), None),
        repository=_first(r"(https://git(?:hub|lab)\.com/[\w.-]+/[\w.-]+)", links),
        build_requires=without_torch(build_requires),
        requires=None if requires is None else without_torch(requires),
        variables=_unique(r"""["']([A-Z][A-Z0-9]*_[A-Z0-9_]+)["']""", scripts),
        imports=imports,
        headers=sorted({h for text in code for h in _unique(r'#\s*include\s*[<"]([^>"]+)', text)}),
        uses_cmake=uses_cmake,
        cmake_options={
            name: default == "OFF"
            for name, default in re.findall(r'option\(\s*(\w+)\s+"[^"]*"\s+([^\s)]+)', cmake)
        },
        has_fixed_targets="arch=compute_" in scripts,
        uses_torch="torch" in " ".join([scripts, *build_requires, *(requires or ())]),
        forces_old_cxx=bool(re.search(r"-std=c\+\+1[47]", scripts)),
        builds_extensions=not setup or bool(re.search("Extension|ext_modules|cmdclass", scripts)),
        has_sources=any(path.suffix in _COMPILED for path in first_party),
        kernel_files=sum(path.suffix == ".cu" for path in first_party),
    )


def without_torch(requirements: Iterable[str]) -> list[str]:
    """Drop torch, which the stack decides, and whatever only an extra needs."""
    kept = []
    for text in requirements:
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            is_extra = "extra" in str(requirement.marker)
            if canonicalize_name(requirement.name) != "torch" and not is_extra:
                kept.append(str(requirement))
    return kept


def _version_files(tree: Path) -> list[Path]:
    roots = [*tree.glob("*/__init__.py"), *tree.glob("src/*/__init__.py")]
    inits = sorted(path for path in roots if path.parent.name not in _NOT_PACKAGED)
    modules = [path.with_name("version.py") for path in inits]
    return [tree / "version.txt", *inits, *modules, tree / "pyproject.toml", tree / "setup.py"]


def _requirements(tree: Path, setup: str, project: dict[str, Any]) -> list[str] | None:
    """Those that are written out. What setup.py computes is not guessed."""
    if project and "dependencies" not in project.get("dynamic", ()):
        return list(project.get("dependencies", ()))
    for listing in tree.glob("*.egg-info/requires.txt"):
        return _read(listing).partition("\n[")[0].splitlines()
    try:
        keywords = (node for node in ast.walk(ast.parse(setup)) if isinstance(node, ast.keyword))
        given = next((each.value for each in keywords if each.arg == "install_requires"), None)
        if not given:
            return []
        return [str(text) for text in ast.literal_eval(given)]
    except (SyntaxError, ValueError, TypeError):
        return None


def _read(path: Path) -> str:
    if not path.is_file():
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def _unique(pattern: str, text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(pattern, text)))

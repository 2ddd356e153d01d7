"""Facts about other people's packages, from `packages.toml`."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Package:
    name: str
    modules: Sequence[str] = ()
    wheels: str | None = None
    has_windows_wheels: bool = False
    torch_index: bool = False
    linux_only: bool = False
    pins_torch: bool = False
    force_build: str | None = None
    extra_imports: Sequence[str] = ()
    cuda_variable: str | None = None
    nearest_from: str | None = None
    requirement: str | None = None
    optional: Sequence[str] = ()
    is_often_undeclared: bool = False
    non_commercial: str | None = None


def package_named(name: str) -> Package:
    """Look a package up by its own name or a module's. An unlisted one has only its name."""
    canonical = canonicalize_name(name.partition(".")[0])
    return _packages().get(canonical) or Package(canonical)


def is_listed(package: Package) -> bool:
    return package.name in _packages()


@cache
def _packages() -> dict[str, Package]:
    rows = tomllib.loads(Path(__file__).with_name("packages.toml").read_text(encoding="utf-8"))
    packages = [Package(name, **row) for name, row in rows.items()]
    return {
        canonicalize_name(alias): package
        for package in packages
        for alias in (package.name, *package.modules)
    }

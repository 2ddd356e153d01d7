"""Writing a first recipe for an ordinary torch extension."""

import re
import tempfile
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.inputs.download import download_sdist, stored_path
from cuwheels.inputs.git import export_ref, list_tags
from cuwheels.inputs.releases import as_version, newest_of, released_versions
from cuwheels.inputs.source import unpack_source
from cuwheels.inputs.survey import Survey, survey
from cuwheels.spec.recipe import Build

Table = dict[str, object]


def draft_recipe(source: str, ref: str | None, cache: Cache) -> tuple[str, str]:
    """Return the name and text of a recipe for a PyPI name or a git URL."""
    with tempfile.TemporaryDirectory(dir=cache.folder("tmp")) as scratch:
        is_name = re.fullmatch(r"[A-Za-z0-9][\w.-]*", source)
        pin, archive = (
            _from_pypi(source, ref, cache) if is_name else _from_git(source, ref, Path(scratch))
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


def _from_pypi(name: str, ref: str | None, cache: Cache) -> tuple[Table, Path]:
    version = ref or newest_of(released_versions(name, "sdist"))
    digest = version and download_sdist(name, version, None, cache)
    if not digest:
        raise BadInput(
            f"The package index has no sdist of {name}{f' {ref}' if ref else ''}.",
            "Check the name, or give the URL of its git repository.",
        )
    return {"version": version, "sdist-sha256": digest}, stored_path(digest, cache)


def _from_git(url: str, ref: str | None, scratch: Path) -> tuple[Table, Path]:
    url = str(Path(url).absolute()) if Path(url).exists() else url
    tags = list_tags(url, scratch)
    ref = ref or newest_of(tags) or "HEAD"
    commit = export_ref(url, ref, scratch / "source.tar")
    tag = next((tag for tag in (ref, f"v{ref}") if tag in tags), None)
    pin: Table = {"git": url, "tag": tag} if tag else {"git": url, "unreleased": True}
    return pin | {"commit": commit}, scratch / "source.tar"


def _text(name: str, pin: Table, found: Survey) -> str:
    asked = {canonicalize_name(Requirement(text).name) for text in found.build_requires}
    usual = [text for text in (*Build().requires, "packaging") if text not in asked]
    top: Table = {"format": 1, "name": name}
    top |= {"version-file": found.version_file} if found.version_file else {}
    sections = [
        tomli_w.dumps(top),
        _section("[[pin]]", pin),
        _section("[build]", {"requires": [*found.build_requires, *usual]}),
    ]
    if found.switches:
        env: Table = {name: "TRUE" if name.endswith("BUILD") else "1" for name in found.switches}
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
    return "\n".join(sections)


def _section(header: str, table: Table, comment: str = "") -> str:
    return "\n".join(filter(None, [header, comment and f"# {comment}", tomli_w.dumps(table)]))

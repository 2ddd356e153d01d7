"""A record as a CycloneDX 1.6 bill of materials.

Plain data, not a library's model: the wheel's bytes must not follow a library's version.
"""

import json
from collections.abc import Sequence
from urllib.parse import quote

from cuwheels.build.vendored import VendoredCode
from cuwheels.model.lock import CondaPackage, PypiPackage
from cuwheels.model.record import Record

SBOM_FILE = "sboms/cuwheels.cdx.json"
Json = dict[str, object]


def make_sbom(record: Record, wheel_name: str, vendored: Sequence[Json]) -> Json:
    """`vendored` has a component for each project whose code is in the wheel."""
    conda = [_conda(package) for group in record.conda.values() for package in group]
    pypi = [_pypi(package) for group in record.pypi.values() for package in group]
    sources = [
        _component(name, s.commit or s.ref or "0", "generic", (s.sha256,) if s.sha256 else ())
        for name, s in record.sources.items()
    ]
    used = {component["purl"]: component for component in (*conda, *pypi, *sources)}
    wheel = _component(wheel_name, record.version, "pypi", ())
    parts = {"components": vendored} if vendored else {}
    torch = [purl for purl, component in used.items() if component["name"] == "torch"]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "lifecycles": [{"phase": "build"}],
            "tools": {"components": [{"type": "application", "name": "cuwheels"}]},
            "component": wheel | {"pedigree": _pedigree(record)} | parts,
        },
        # "excluded" is CycloneDX's word for what builds a product but is not needed to run it.
        "components": [
            component | {"scope": "required" if purl in torch else "excluded"}
            for purl, component in used.items()
        ],
        "dependencies": [{"ref": wheel["purl"], "dependsOn": torch}],
    }


def _pedigree(record: Record) -> Json:
    source = record.source
    hashes = (source.sdist_sha256,) if source.sdist_sha256 else ()
    pedigree: Json = {"ancestors": [_component(record.recipe, source.version, "pypi", hashes)]}
    if source.commit:
        commit = {"uid": source.commit}
        if source.git:
            commit["url"] = source.git
        pedigree["commits"] = [commit]
    if record.patches:
        patches = ", ".join(f"{name} (sha256 {sha})" for name, sha in record.patches.items())
        pedigree["notes"] = f"Patched with {patches}."
    return pedigree


def vendored_in(sbom: bytes) -> list[Json]:
    return list(json.loads(sbom)["metadata"]["component"].get("components", []))


def vendored_component(code: VendoredCode) -> Json:
    """A part of the wheel itself. A copy inside another project's source gives no version."""
    component: Json = {"type": "library", "bom-ref": f"vendored:{code.name}", "name": code.name}
    if code.version:
        component["version"] = code.version
    return component | {"licenses": [{"expression": code.license}]}


def _conda(package: CondaPackage) -> Json:
    qualifiers = f"?build={quote(package.build)}&channel=conda-forge&subdir={package.subdir}"
    return _component(package.name, package.version, "conda", (package.sha256,), qualifiers)


def _pypi(package: PypiPackage) -> Json:
    return _component(package.name, package.version, "pypi", package.sha256)


def _component(
    name: str, version: str, kind: str, hashes: tuple[str, ...], qualifiers: str = ""
) -> Json:
    purl = f"pkg:{kind}/{name}@{quote(version)}{qualifiers}"
    component: Json = {"type": "library", "bom-ref": purl, "name": name, "version": version}
    component["purl"] = purl
    if hashes:
        component["hashes"] = [{"alg": "SHA-256", "content": digest} for digest in hashes]
    return component

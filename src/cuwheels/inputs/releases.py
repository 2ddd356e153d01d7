"""Which versions of a package exist."""

from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from cuwheels.inputs.download import project_files


def released_versions(project: str, kind: str | None = None) -> list[str]:
    return [str(file.version) for file in project_files(project, kind) if not file.is_yanked]


def newest_of(texts: Iterable[str]) -> str | None:
    """The newest release, or else the newest pre-release. What is no version is passed over."""
    versions = {text: version for text in texts if (version := as_version(text))}
    return max(versions, key=lambda t: (not versions[t].is_prerelease, versions[t]), default=None)


def as_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None

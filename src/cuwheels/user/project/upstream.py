"""Downloading the wheel that a package's own makers publish."""

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.check.distribution import Distribution, read_wheel
from cuwheels.context import Context
from cuwheels.errors import FetchFailed
from cuwheels.fetch.http import download, project_files
from cuwheels.model.platforms import Platform, tags_for_machine
from cuwheels.model.tags import suits_python
from cuwheels.util import atomic_path


def published_wheel(
    name: str, version: Version, index: str | None, python: str, platform: Platform, ctx: Context
) -> Distribution | None:
    directory = ctx.cache.directory("upstream")

    def suits(file: str) -> bool:
        project, wheels_version, _, tags = parse_wheel_filename(file)
        is_it = (project, wheels_version) == (name, version)
        return is_it and suits_python(tags_for_machine(tags, platform.machine), python)

    for path in sorted(directory.glob(f"{name.replace('-', '_')}-*.whl")):
        if suits(path.name):
            return read_wheel(path)
    ctx.require_network(f"The wheel of {name} {version}")
    files = (f for f in project_files(name, "wheel", index) if f.version == str(version))
    file = next((f for f in files if suits(f.filename)), None)
    if not file:
        return None
    with atomic_path(directory / file.filename) as partial:
        digest = download(file.url, partial, file.filename, ctx.events)
        if file.digests.get("sha256", digest) != digest:
            raise FetchFailed(f"{file.filename} is not what its index lists.", "Run it again.")
    return read_wheel(directory / file.filename)

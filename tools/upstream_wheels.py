"""Other people's wheels from PyPI, kept in the cache."""

from cuwheels.fetch.http import download, project_files
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.util import atomic_path

TAGS = ("-cp312-cp312-many", "-abi3-many", "-none-many")


def upstream_wheel(name_and_version, cache):
    """Return the wheel for Python 3.12 on this platform, or None if PyPI has none."""
    name, version = name_and_version.split()
    files = [
        file
        for file in project_files(name, "wheel")
        if file.version == version and is_for_us(file.filename)
    ]
    if not files:
        return None
    path = cache.directory("upstream") / files[0].filename
    if not path.exists():
        with atomic_path(path) as partial:
            download(files[0].url, partial, path.name)
    return path


def is_for_us(name):
    is_native = name.endswith(f"{HOST_PLATFORM.machine}.whl") and any(t in name for t in TAGS)
    return is_native or name.endswith("-none-any.whl")

"""Other people's wheels from PyPI, kept in the cache."""

from cuwheels.fetch.http import download, project_files
from cuwheels.files import atomic_path
from cuwheels.platforms import DEFAULT_PLATFORM

TAGS = ("-cp312-cp312-many", "-abi3-many", "-none-many")


def upstream_wheel(name_and_version, cache):
    name, version = name_and_version.split()
    file = next(
        file
        for file in project_files(name, "wheel")
        if file.version == version and file.filename.endswith(f"{DEFAULT_PLATFORM.machine}.whl")
        if any(tag in file.filename for tag in TAGS)
    )
    if not (path := cache.directory("upstream") / file.filename).exists():
        with atomic_path(path) as partial:
            download(file.url, partial, file.filename)
    return path

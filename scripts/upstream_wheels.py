"""Other people's wheels from PyPI, kept in the cache."""

from cuwheels.files import atomic_path
from cuwheels.inputs.download import download_file, project_files

TAGS = ("-cp312-cp312-many", "-abi3-many", "-none-many")


def download(name_and_version, cache):
    name, version = name_and_version.split()
    file = next(
        file
        for file in project_files(name, "wheel")
        if file.version == version and file.filename.endswith("x86_64.whl")
        if any(tag in file.filename for tag in TAGS)
    )
    if not (path := cache.folder("upstream") / file.filename).exists():
        with atomic_path(path) as partial:
            download_file(file, partial)
    return path

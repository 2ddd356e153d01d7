"""What a build's Python finds in its user site-packages.

The other modules here are copied there, so they may import only the standard library.
"""

import shutil
from pathlib import Path

from cuwheels.run.site import Site, site_packages

_HERE = Path(__file__).parent
_FINDER = {
    "METADATA": "Metadata-Version: 2.1\nName: cuwheels-files\nVersion: 1\n",
    "entry_points.txt": "[setuptools.file_finders]\ncuwheels = cuwheels_files:find_files\n",
}


def fill_user_site(site: Site, python: str, repository_files: list[Path] | None) -> None:
    """`repository_files` are relative to the source, and only for a build that asks git."""
    folder = site_packages(site.host("work") / "home/.local", python)
    folder.mkdir(parents=True)
    shutil.copy(_HERE / "usercustomize.py", folder)
    if repository_files is None:
        return
    shutil.copy(_HERE / "cuwheels_files.py", folder)
    names = (bytes(site.seen("work") / "src" / path) for path in repository_files)
    (folder / "cuwheels_files.txt").write_bytes(b"\0".join(names))
    (folder / "cuwheels_files-1.dist-info").mkdir()
    for name, text in _FINDER.items():
        (folder / "cuwheels_files-1.dist-info" / name).write_text(text)

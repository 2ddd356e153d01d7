"""What a build's Python finds in its user site-packages.

The other modules here are copied there, so they may import only the standard library.
"""

import shutil
from pathlib import Path

from cuwheels.envs.runners.workspace import Workspace, site_packages

_HERE = Path(__file__).parent
_FINDER = {
    "METADATA": "Metadata-Version: 2.1\nName: cuwheels-files\nVersion: 1\n",
    "entry_points.txt": "[setuptools.file_finders]\ncuwheels = cuwheels_files:find_files\n",
}


def user_site(workspace: Workspace, python: str) -> Path:
    return site_packages(workspace.host_path("work") / "home/.local", python)


def fill_user_site(workspace: Workspace, python: str, repository_files: list[Path] | None) -> None:
    """Copy them there. `repository_files` are for a build that asks git for its sources."""
    directory = user_site(workspace, python)
    directory.mkdir(parents=True)
    for name in ("usercustomize.py", "cuwheels_gpus.py"):
        shutil.copy(_HERE / name, directory)
    if repository_files is None:
        return
    shutil.copy(_HERE / "cuwheels_files.py", directory)
    names = (bytes(workspace.container_path("work") / "src" / path) for path in repository_files)
    (directory / "cuwheels_files.txt").write_bytes(b"\0".join(names))
    (directory / "cuwheels_files-1.dist-info").mkdir()
    for name, text in _FINDER.items():
        (directory / "cuwheels_files-1.dist-info" / name).write_text(text)

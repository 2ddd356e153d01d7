"""The user's own files, which add to those that ship."""

from pathlib import Path

import platformdirs

from cuwheels import shipped


def user_folder(kind: str) -> Path:
    return platformdirs.user_config_path("cuwheels") / kind


def is_installed_file(path: Path) -> bool:
    """It may be read-only, and an upgrade replaces it."""
    return shipped.IS_INSTALLED and path.is_relative_to(shipped.DATA)


def writable_lock(path: Path) -> Path:
    if is_installed_file(path):
        return user_folder("locks") / path.relative_to(shipped.DATA)
    return path


def current_lock(path: Path) -> Path:
    """The user's own, unless only a shipped one exists."""
    own = writable_lock(path)
    return path if path.exists() and not own.exists() else own

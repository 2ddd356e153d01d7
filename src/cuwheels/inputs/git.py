"""Exporting one commit with its submodules, through the user's own git and its settings."""

import os
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from cuwheels.errors import FetchFailed
from cuwheels.files import atomic_path
from cuwheels.inputs import network

# Personal settings that would change the files that are checked out.
NEUTRAL_CHECKOUT = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
)
# Set inside git hooks, where they would point our commands at the caller's repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def git(folder: Path, *args: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    env |= {"GIT_CEILING_DIRECTORIES": str(folder.parent), "LC_ALL": "C"}
    settings = [word for setting in NEUTRAL_CHECKOUT for word in ("-c", setting)]
    try:
        return subprocess.run(
            ["git", *settings, *args], cwd=folder, env=env, input=stdin, capture_output=True
        )
    except FileNotFoundError:
        raise FetchFailed("git was not found.", "Install git and run again.") from None


def export_commit(url: str, commit: str, tag: str | None, destination: Path) -> None:
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        clone = Path(scratch)
        _checked(clone, url, "init", "--quiet")
        _checked(clone, url, "remote", "add", "origin", url)
        wanted = f"refs/tags/{tag}" if tag else commit
        _checked(clone, url, "fetch", "--depth=1", "origin", wanted, retry=True)
        found = _checked(clone, url, "rev-parse", "FETCH_HEAD^{commit}")
        if found != commit:
            raise FetchFailed(
                f"Tag {tag} of {url} points at {found}, but the recipe pins {commit}.",
                "Find out why the tag moved, then correct the recipe's tag or commit.",
            )
        _checked(clone, url, "checkout", "--quiet", commit)
        _checked(clone, url, "submodule", "update", "--init", "--recursive", retry=True)
        with atomic_path(destination) as partial, tarfile.open(partial, "w") as archive:
            archive.add(clone, "source", filter=_without_git_files)


def _without_git_files(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if Path(member.name).name == ".git" else member


def _checked(clone: Path, url: str, *args: str, retry: bool = False) -> str:
    result = git(clone, *args)
    for pause in network.RETRY_PAUSES if retry else ():
        if result.returncode == 0:
            break
        time.sleep(pause)
        result = git(clone, *args)
    if result.returncode != 0:
        raise FetchFailed(
            f"`git {' '.join(args)}` failed for {url}:\n{result.stderr.decode(errors='replace')}",
            "Check the recipe's pin and the network. For a mirror, set git's url.<base>.insteadOf.",
        )
    return result.stdout.decode().strip()

"""Exporting one commit with its submodules, through the user's own git and its settings."""

import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.http import retried
from cuwheels.util import atomic_path, without_logins, write_atomically

# Personal settings that would change the files that are checked out.
NEUTRAL_CHECKOUT = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
    "core.sparseCheckout=false",
)
# Set inside git hooks, where they would point our commands at the caller's repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
NEUTRAL_VARIABLES = {
    "LC_ALL": "C",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_TERMINAL_PROMPT": "0",
}
SUBMODULE_MODE = "160000 "
ALL_BRANCHES = "+refs/heads/*:refs/remotes/origin/*"
LOGIN_REFUSED = re.compile(
    rb"terminal prompts disabled|Authentication failed|error: 40[13]|Permission denied \("
    rb"|Host key verification failed"
)


def git(
    directory: Path, *args: str, stdin: bytes = b"", look_above: bool = False, **variables: str
) -> subprocess.CompletedProcess[bytes]:
    """Run git. With `look_above`, the repository may begin above `directory`."""
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    env |= NEUTRAL_VARIABLES | variables
    if not look_above:
        env["GIT_CEILING_DIRECTORIES"] = str(directory.parent)
    settings = [word for setting in NEUTRAL_CHECKOUT for word in ("-c", setting)]
    try:
        return subprocess.run(
            ["git", *settings, *args],
            cwd=directory,
            env=env,
            input=stdin,
            capture_output=True,
            start_new_session=True,  # with no terminal, ssh cannot wait at a prompt either
        )
    except FileNotFoundError:
        raise FetchFailed("git was not found.", "Install git and run again.") from None


def files_of_export(tree: Path) -> list[Path]:
    """What setuptools-scm would list if `tree` were a checkout."""
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        _checked(Path(scratch), str(tree), "init", "--quiet")
        everything = ["ls-files", "-z", "--others", "--", ".", ":(exclude,attr:export-ignore)"]
        listed = git(tree, *everything, GIT_DIR=f"{scratch}/.git", GIT_WORK_TREE=str(tree))
    if listed.returncode:
        reason = listed.stderr.decode(errors="replace")
        raise FetchFailed(f"git cannot list the source: {reason}", "Use git 2.21 or later.")
    return [Path(os.fsdecode(name)) for name in listed.stdout.split(b"\0") if name]


def export_commit(url: str, commit: str, tag: str | None, destination: Path) -> None:
    with _empty_clone(url, destination.parent) as clone:
        found = _fetch(clone, url, f"refs/tags/{tag}" if tag else commit)
        if found != commit:
            raise FetchFailed(
                f"Tag {tag} of {url} points at {found}, but the recipe pins {commit}.",
                "Find out why the tag moved, then correct the recipe's tag or commit.",
            )
        _archive(clone, url, commit, destination)


def export_ref(url: str, ref: str, destination: Path) -> str:
    """Export a tag, branch, full commit or ref such as pull/1262/head; return its commit."""
    with _empty_clone(url, destination.parent) as clone:
        if not re.fullmatch("[0-9a-f]{40}", ref):
            names = [f"refs/{kind}{ref}" for kind in ("", "tags/", "tags/v", "heads/")] + [ref]
            listed = _checked(clone, url, "ls-remote", "origin", *names, retry=True).split()
            known = [name for name in names if name in listed[1::2]]
            if known:
                ref = known[0]
            else:
                ref = _full_commit(clone, url, ref)
        commit = _fetch(clone, url, ref)
        _archive(clone, url, commit, destination)
    return commit


def _full_commit(clone: Path, url: str, ref: str) -> str:
    """Complete the first digits of a commit. No server does that, so it takes all the history."""
    if re.fullmatch("[0-9a-f]{7,39}", ref):
        options = "--tags", "--filter=tree:0"
        with _empty_clone(url, clone.parent) as history:
            _checked(history, url, "fetch", *options, "origin", ALL_BRANCHES, retry=True)
            found = git(history, "rev-parse", "--verify", f"{ref}^{{commit}}")
        if found.returncode == 0:
            return found.stdout.decode().strip()
    raise BadInput(
        f"{without_logins(url)} has no ref '{ref}'.",
        "Give a version, tag, branch or commit, or pull/NUMBER/head.",
    )


def list_tags(url: str, scratch: Path) -> list[str]:
    with _empty_clone(url, scratch) as clone:
        listed = _checked(clone, url, "ls-remote", "--tags", "--refs", "origin", retry=True)
    return [name.removeprefix("refs/tags/") for name in listed.split()[1::2]]


@contextmanager
def _empty_clone(url: str, parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        _checked(Path(scratch), url, "init", "--quiet")
        _checked(Path(scratch), url, "remote", "add", "--", "origin", url)
        yield Path(scratch)


def _fetch(clone: Path, url: str, wanted: str) -> str:
    _checked(clone, url, "fetch", "--depth=1", "origin", wanted, retry=True)
    return _checked(clone, url, "rev-parse", "FETCH_HEAD^{commit}")


def _archive(clone: Path, url: str, commit: str, destination: Path) -> None:
    _checked(clone, url, "checkout", "--quiet", commit)
    _check_out_submodules(clone, url)
    with atomic_path(destination) as partial, tarfile.open(partial, "w") as archive:
        archive.add(clone, "source", filter=_without_git_files)


def _check_out_submodules(clone: Path, url: str) -> None:
    """Check out every submodule, with no history where its server allows that."""
    for path in _submodule_paths(clone, url):
        # Without --force, a clone that an earlier try left empty can pass as up to date.
        update = ["submodule", "update", "--init", "--force"]
        only = ["--", f":(literal){path}"]
        submodule = clone / path
        try:
            _checked(clone, url, *update, "--depth=1", *only)
        except _GitFailed:  # some servers have no shallow clones, or give no commit by its id
            _fetch_history(submodule, url)
            _checked(clone, url, *update, "--no-recommend-shallow", *only, retry=True)
        if (submodule / ".git").exists():  # `update = none` leaves one out
            _check_out_submodules(submodule, url)


def _submodule_paths(clone: Path, url: str) -> list[str]:
    entries = _checked(clone, url, "ls-files", "--stage", "-z").split("\0")
    return [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE_MODE)]


def _fetch_history(clone: Path, url: str) -> None:
    """Complete a shallow clone, if there is one, with all of its branches and tags."""
    if not (clone / ".git").exists():
        return
    is_shallow = _checked(clone, url, "rev-parse", "--is-shallow-repository") == "true"
    options = ["--tags", "--unshallow"] if is_shallow else ["--tags"]
    _checked(clone, url, "fetch", *options, "origin", ALL_BRANCHES, retry=True)


def _without_git_files(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if Path(member.name).name == ".git" else member


class _GitFailed(FetchFailed):
    """For any reason but a login, so that another try may work."""


def _checked(clone: Path, url: str, *args: str, retry: bool = False) -> str:
    if retry:
        return retried(lambda: _checked(clone, url, *args), on=_GitFailed)
    with tempfile.TemporaryDirectory() as template:
        # Every new repository, a submodule too, copies this. It turns off Git LFS and any other
        # filter, which only some machines have.
        write_atomically(Path(template, "info/attributes"), b"* -filter\n")
        result = git(clone, *args, GIT_TEMPLATE_DIR=template)
    if result.returncode == 0:
        return os.fsdecode(result.stdout).strip()
    reason = result.stderr.decode(errors="replace")
    message = without_logins(f"`git {' '.join(args)}` failed for {url}:\n{reason}")
    if LOGIN_REFUSED.search(result.stderr):
        fix = "Check the URL, or set up a git credential helper or ssh key."
        raise FetchFailed(message, f"The server wants a login. {fix}")
    fix = "Check the pin and the network. For a mirror, set git's url.<base>.insteadOf."
    raise _GitFailed(message, fix)

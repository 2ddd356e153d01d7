"""Writing files and git repositories."""

import subprocess


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.check_output(
        command, cwd=directory, text=True, stderr=subprocess.PIPE
    ).strip()


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def commit_all(directory):
    git(directory, "init", "--quiet")
    git(directory, "add", "--all")
    git(directory, "commit", "--quiet", "--message", "Add files")
    return git(directory, "rev-parse", "HEAD")


def replace_in(tree, pattern, old, new):
    (path,) = tree.glob(pattern)
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))

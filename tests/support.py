"""Our own small torch extension as an sdist or a git repository, and ways to run cuwheels."""

import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from cuwheels import cli
from cuwheels.cache import Cache
from cuwheels.finish.pack import pack
from cuwheels.spec.catalog import DEFAULT_STACK, load_stack

TESTS = Path(__file__).parent
SMOKE = """
import ctypes, pathlib, tiny_ext
assert tiny_ext.device_name() == "cuda:1"
(plain,) = pathlib.Path(tiny_ext.__file__).parent.glob("_plain*.so")
assert ctypes.CDLL(plain).count_digits(1234) == 4
"""


class Quiet:
    """Events that are only remembered."""

    def __init__(self):
        self.notes = []

    def stage(self, name):
        pass

    def note(self, message):
        self.notes.append(message)

    def progress(self, progress):
        pass


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def build(self):
        assert self.code == 0, self.stderr
        return self.json["builds"][0]

    @property
    def log(self):
        return Path(self.stderr.partition("Log: ")[2].splitlines()[0])

    @property
    def error_codes(self):
        return {f["code"] for f in self.json["findings"] if f["severity"] == "error"}


def command_line(*arguments):
    return [sys.executable, "-m", "cuwheels", *map(str, arguments)]


def cuwheels(*arguments, env=None, **popen):
    done = subprocess.run(
        command_line(*arguments),
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **popen,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def in_process(*arguments):
    """Quicker than a new process, and it sees what a test has patched."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as ended:
            return Result(ended.code, stdout.getvalue(), stderr.getvalue())


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.PIPE).strip()


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Add files")
    return git(folder, "rev-parse", "HEAD")


def tiny_repository(folder):
    """Return the pin of a tagged repository whose header lives in a submodule."""
    common = shutil.copytree(TESTS / "tiny_common", folder / "common")
    commit_all(common)
    main = shutil.copytree(TESTS / "tiny", folder / "tiny")
    git(main, "init", "--quiet")
    git(main, "submodule", "add", "../common", "third_party/common")
    commit = commit_all(main)
    git(main, "tag", "--annotate", "--message", "Release", "v1.0")
    return {"version": "1.0", "git": str(main), "tag": "v1.0", "commit": commit}


def tiny_index(folder):
    """Lay out a package index that holds the sdist, and return its pin."""
    project = folder / "tiny-ext"
    project.mkdir(parents=True)
    sdist = project / "tiny_ext-1.0.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        archive.add(TESTS / "tiny", "tiny_ext-1.0")
        archive.add(TESTS / "tiny_common", "tiny_ext-1.0/third_party/common")
    (project / "index.html").write_text(f'<a href="{sdist.name}">{sdist.name}</a>')
    return {"version": "1.0", "sdist-sha256": hashlib.sha256(sdist.read_bytes()).hexdigest()}


def write_recipe(folder, pin, **tables):
    recipe = {"format": 1, "name": "tiny-ext", "pin": [pin], "check": {"smoke": SMOKE}, **tables}
    path = folder / "tiny-ext.toml"
    path.write_text(tomli_w.dumps(recipe))
    return path


def copy_stack(folder, name=DEFAULT_STACK):
    """A private copy, so that locks made by tests stay out of the checkout."""
    shipped = load_stack(name)
    shutil.copytree(shipped.lock_folder.parent, folder / shipped.lock_folder.parent.name)
    return Path(shutil.copy(shipped.path, folder))


def private_cache(folder):
    """A cache with no compile results, which shares downloads with the user's own."""
    cache = Cache(folder)
    for name in ("installed", "uv", "conda", "conda-index"):
        cache.folder(name).rmdir()
        (folder / "v1" / name).symlink_to(Cache.default().folder(name))
    return cache


def repack(wheel, folder, change=lambda tree: None, name=None):
    """A well-formed copy of `wheel`, with `change` made to its unpacked files."""
    tree = folder / f"tree-{name or wheel.name}"
    shutil.unpack_archive(wheel, tree, "zip")
    change(tree)
    pack(tree, folder / (name or wheel.name))
    return folder / (name or wheel.name)


def replace_in(tree, pattern, old, new):
    (path,) = tree.glob(pattern)
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@contextmanager
def serving(folder, handler=http.server.SimpleHTTPRequestHandler):
    class Handler(handler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def cutting_short(times):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            nonlocal times
            if self.path.endswith(".tar.gz") and times > 0:
                times -= 1
                output.write(source.read(100))
            else:
                super().copyfile(source, output)

    return Handler


@contextmanager
def fake_service(service):
    with serving(".", service.handler()) as service.url:
        yield service


def made_up_wheel(folder, name, version, like, tag="py3-none-any", requires=(), **changes):
    """A wheel with no binary, whose record is `like` with `changes`; None gives no record."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", "Requires-Python: >=3.10"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        f"{name}.py": "",
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    if like:
        files[f"{info}/cuwheels.json"] = json.dumps(like | {"version": version} | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


RECORD = {
    **{"recipe": "made-up", "stack": DEFAULT_STACK, "platform": "linux-x86_64", "python": "3.12"},
    **{"cuda": "13.3.0", "patches": {}, "targets": [], "env": {}, "nvcc-flags": []},
    "torch": {"version": "2.12.0+cu130", "cuda": "13.0", "commit": None},
    "source": {"version": "1.0", "commit": "0" * 40},
    "line-info": False,
    "conda": {},
    "pypi": {"build": [{"name": "torch", "version": "2.12.0", "sha256": []}]},
}

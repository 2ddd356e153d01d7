"""Builds that are killed, race, or meet an odd machine give the right wheel or a clear error."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from scripted import NO_PIN, member, scripted
from servers import wait_until
from support import (
    command_line,
    commit_all,
    in_process,
    private_cache,
    write_files,
    write_recipe,
)

from cuwheels.files import file_digest, remove_tree
from cuwheels.run.guard import guarded
from cuwheels.run.host import HostRunner
from cuwheels.run.process import run_job
from cuwheels.run.runner import Job


@pytest.fixture(scope="module")
def odd_build(tiny, tmp_path_factory):
    """One build that does several odd things, in a cache whose path has odd characters."""
    folder = tmp_path_factory.mktemp("odd")
    script = """
        for name in d b e a c; do touch $name.x; done
        python -c 'import glob, os; print(*glob.glob("*.x"), *next(os.walk("."))[2])' > order
        mv order tiny_ext
        echo 'int v;' > v.c; gcc -march=haswell -c v.c
        mkdir -p locked/in; chmod 0 locked/in locked
    """
    recipe, source = scripted(folder, script)
    cache = private_cache(folder / "c #1; [a] 50% ${x} @b")
    env = {"CUWHEELS_CACHE": str(cache.root), "UV_TORCH_BACKEND": "cpu"}
    options = "--python", "3.12,3.13", *source
    result = tiny.build(folder / "dist", *options, recipe=recipe, env=env)
    assert result.code == 0, result.stderr
    return result, lambda: tiny.build(folder / "dist", *source, recipe=recipe, env=env)


@pytest.mark.toolchain
def test_directories_are_listed_in_order(odd_build):
    listed = member(odd_build[0].build, "tiny_ext/order").decode().split()
    assert listed[:5] == ["a.x", "b.x", "c.x", "d.x", "e.x"]
    assert listed[5:] == sorted(listed[5:])


@pytest.mark.toolchain
def test_a_newer_processor_is_remarked(odd_build):
    (warning,) = (f for f in odd_build[0].build["findings"] if f["code"] == "cpu-features")
    assert "compiles v.c with -march=haswell" in warning["message"]


@pytest.mark.toolchain
def test_a_build_lists_what_passed_and_a_repeat_still_shows_what_is_unknown(odd_build):
    first, repeat = odd_build
    statuses = {check["name"]: check["status"] for check in first.build["checks"]}
    assert statuses["linking"] == statuses["smoke test"] == "passed"
    assert statuses["GPU check"] == "unknown"
    again = repeat()
    assert again.build["up_to_date"]
    assert again.build["checks"] == first.build["checks"]
    assert "unknown [gpu-check]" in again.stderr


def test_a_wheel_serves_another_python_only_if_it_works_there(tiny, tmp_path):
    recipe, source = scripted(tmp_path, "", "import sys; assert sys.version_info < (3, 13)")
    result = tiny.build(tmp_path, "--python", "3.12,3.13", *source, recipe=recipe)
    assert result.code == 1
    assert "is tagged for Python 3.13, but fails there" in result.stderr


def test_a_report_describes_its_own_wheel_whatever_replaces_it(tiny, tmp_path, monkeypatch):
    recipe, source = scripted(tmp_path, "")
    hashes = []

    def replace_the_wheel(folder):
        remove_tree(folder)
        for wheel in tmp_path.glob("dist/*/*.whl"):
            hashes.append(file_digest(wheel))
            wheel.write_bytes(b"another build's")

    monkeypatch.setattr("cuwheels.run.workspace.remove_tree", replace_the_wheel)
    built = tiny.build(tmp_path / "dist", *source, recipe=recipe).build
    assert [json.loads(Path(f"{built['wheel']}.report.json").read_text())["sha256"]] == hashes


def test_a_git_export_ships_what_setuptools_scm_would(tiny, tmp_path):
    files = {
        "pyproject.toml": '[project]\nname = "tiny-ext"\nversion = "1.0"\n'
        '[tool.setuptools]\npackages = ["tiny_ext"]\n',
        ".gitattributes": "*.private export-ignore\n",
        ".gitignore": "*.json\n",
        **{f"tiny_ext/{name}": "" for name in ("__init__.py", "table.csv", "key.private")},
    }
    write_files(tmp_path / "repository", files | {"tiny_ext/tuned.json": "{}"})
    subprocess.run(
        "git init -q && git add -f .", shell=True, cwd=tmp_path / "repository", check=True
    )
    pin = {"version": "1.0", "git": str(tmp_path / "repository")}
    pin["commit"] = commit_all(tmp_path / "repository")
    tables = {"build": {"requires": ["setuptools", "setuptools-scm"]}, "cuda": {"kernels": "none"}}
    recipe = write_recipe(tmp_path, pin, check={"smoke": "import tiny_ext"}, **tables)
    stack = shutil.copytree(tiny.stack.with_suffix(".lock"), tmp_path / f"{tiny.stack.stem}.lock")
    for lock in stack.glob("*/*-tiny-ext.toml"):
        lock.unlink()
    own = type(tiny)(tmp_path, pin, recipe, Path(shutil.copy(tiny.stack, tmp_path)), tiny.cache)
    built = own.build(tmp_path / "dist").build
    assert member(built, "tiny_ext/table.csv") == b""
    assert member(built, "tiny_ext/tuned.json") == b"{}"
    with pytest.raises(KeyError):
        member(built, "tiny_ext/key.private")


ESCAPES = "setsid sh -c 'echo $$ > pid; exec sleep 600' & while [ ! -s pid ]; do sleep 0.05; done"


def escaped_process(folder):
    wait_until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
    return int((folder / "pid").read_text())


def test_nothing_outlives_a_host_job(tmp_path):
    job = Job(["/bin/sh", "-c", f"{ESCAPES}; exit 3"], tmp_path, {"PATH": os.defpath}, [])
    assert run_job(HostRunner(), job, tmp_path / "log") == 3
    assert not psutil.pid_exists(escaped_process(tmp_path))


def test_nothing_of_a_host_job_or_its_scratch_outlives_kill_9(tmp_path):
    (tmp_path / "scratch").touch()
    code = f"""
from pathlib import Path
from cuwheels.files import if_killed
from cuwheels.run.host import HostRunner
from cuwheels.run.process import run_job
from cuwheels.run.runner import Job
script = {ESCAPES + "; sleep 600"!r}
job = Job(["/bin/sh", "-c", script], Path.cwd(), {{"PATH": {os.defpath!r}}}, [])
with if_killed("rm", "scratch"):
    run_job(HostRunner(), job, Path("log"))
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        pid = escaped_process(tmp_path)
        process.kill()
    wait_until(lambda: not psutil.pid_exists(pid), 20)
    wait_until(lambda: not (tmp_path / "scratch").exists(), 20)


def test_a_job_never_starts_once_cuwheels_is_gone(tmp_path):
    """A process that is not its parent stands for a cuwheels that was killed meanwhile."""
    command = guarded(["touch", "started"])
    command[command.index(str(os.getpid()))] = str(os.getppid())
    assert subprocess.run(command, cwd=tmp_path).returncode == 1
    assert not (tmp_path / "started").exists()


def test_an_ordinary_user_removes_what_a_build_locked(tmp_path):
    write_files(tmp_path, {"work/a/b/file": "", "outside/file": ""})
    (tmp_path / "work/a/link").symlink_to(tmp_path / "outside")
    for name, mode in {"work/a/b": 0, "work/a": 0o500, "outside": 0o555}.items():
        (tmp_path / name).chmod(mode)
    code = "import pathlib, cuwheels.files; cuwheels.files.remove_tree(pathlib.Path('work'))"
    powerless = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []
    subprocess.run([*powerless, sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert not (tmp_path / "work").exists()
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o555


@pytest.mark.parametrize("kind", ["recipe", "stack"])
def test_two_files_of_one_name_are_refused(tmp_path, kind):
    stack = Path(__file__).parents[1] / "stacks/torch2.12.0-cu133.toml"
    arguments = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        recipe, own_stack = write_recipe(folder, NO_PIN), shutil.copy(stack, folder)
        arguments += [recipe] if kind == "recipe" else ["--stack", own_stack]
    result = in_process("build", *["xformers"] * (kind == "stack"), *arguments)
    assert result.code == 2
    assert f"are both the {kind}" in result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["matrix"], ["build", "nonesuch", "--json"]])
def test_a_closed_pipe_is_no_crash(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command_line(*arguments), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 1
    assert b"BrokenPipe" not in done.stderr

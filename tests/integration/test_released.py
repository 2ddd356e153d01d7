"""What each release stored still opens, and what its manual shows is still there.

A release is installed from git history, in an environment of its own.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import uv
from support.caches import private_cache
from support.commands import Result, cuwheels, in_process
from support.projects import ROOT, copy_stack, write_recipe
from support.trees import commit_all, write_files
from support.wheels import RECORD, made_up_wheel

from cuwheels.cache import Cache
from cuwheels.compiler.costs import Costs
from cuwheels.fetch.settings import package_index
from cuwheels.model.findings import Code
from cuwheels.model.lock import Lock
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.text_files import load_toml
from cuwheels.util import file_digest
from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.diff import changed_files

FIRST = "e06929a"
SECOND = "dd0cc31"
PROJECT = {
    "setup.py": """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="tiny-ext", version="1.0", packages=["tiny_ext"], cmdclass={"build_ext": BuildExtension},
      ext_modules=[CUDAExtension("tiny_ext._C", ["kernel.cu", "host.cpp"])])
""",
    "kernel.cu": "namespace { __global__ void k(float *p) { *p = 1; } }\n"
    "void launch(float *p) { k<<<1, 1>>>(p); }\n",
    "host.cpp": "#include <string>\nstd::string name() { return __FILE__; }\n",
    "tiny_ext/__init__.py": "",
}


@dataclass
class Release:
    commit: str
    source: Path
    program: Path

    def run(self, *arguments, env=None):
        own = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | (env or {})
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(command, env=own, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module", params=[FIRST, SECOND])
def release(request, tmp_path_factory):
    commit = request.param
    directory = tmp_path_factory.mktemp("release")
    archive = ["git", "-C", ROOT, "archive", "--output", directory / "source.tar", commit]
    if subprocess.run(archive, capture_output=True).returncode:
        reason = f"The git history has no {commit}. Run `git fetch --unshallow` in a clone."
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    shutil.unpack_archive(directory / "source.tar", directory / "source")
    env = os.environ | {"UV_CACHE_DIR": str(Cache.default().directory("uv"))}
    env |= {"UV_DEFAULT_INDEX": index} if (index := package_index()) else {}
    for command in (
        ["venv", "--python", sys.executable, directory / "venv"],
        [
            "pip",
            "install",
            "--compile-bytecode",
            "--python",
            directory / "venv",
            directory / "source",
        ],
    ):
        subprocess.run([uv.find_uv_bin(), "--quiet", *command], env=env, check=True)
    return Release(commit, directory / "source", directory / "venv/bin/cuwheels")


@dataclass
class Stored:
    """Everything that one build and one publication of the release left."""

    directory: Path
    recipe: Path
    stack: Path
    cache: Path
    wheel: Path = Path()

    @property
    def env(self):
        return {"CUWHEELS_CACHE": str(self.cache)}

    def build(self, out, *options):
        return "build", self.recipe, "--stack", self.stack, "--archs=8.0", "--out", out, *options

    @property
    def known(self):
        return "--recipe", self.recipe, "--stack", self.stack


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    write_files(directory / "project", PROJECT)
    pin = {
        "version": "1.0",
        "git": str(directory / "project"),
        "commit": commit_all(directory / "project"),
    }
    recipe = write_recipe(directory, pin, check={"smoke": "import tiny_ext"})
    cache = private_cache(directory / "cache")
    cache.directory("installed").unlink()  # the toolchains too are the release's own
    stack = shutil.copy(release.source / f"stacks/{DEFAULT_STACK}.toml", directory)
    locks = f"{DEFAULT_STACK}.lock"
    shutil.copytree(release.source / "stacks" / locks, directory / locks)
    stored = Stored(directory, recipe, Path(stack), cache.root)
    results = [] if release.commit == FIRST else ["--compile-results"]
    built = release.run(
        *stored.build(directory / "dist", "--remote-cache", directory / "remote", "--json"),
        env=stored.env,
    ).build
    assert built["steps_run"] == 2
    stored.wheel = Path(built["wheel"])
    for command in (
        ["cache", "export", directory / "exported.tar"],
        [
            "publish",
            directory / "dist",
            "--to",
            directory / "site",
            "--allow-partial",
            *results,
            *stored.known,
        ],
    ):
        result = release.run(*command, env=stored.env)
        assert result.code == 0, result.stderr
    yield stored
    shutil.rmtree(cache.root)


def assert_rebuilt(stored, out, *options, env):
    built = cuwheels(*stored.build(out, *options, "--json"), env=env).build
    with open_wheel(stored.wheel) as old, open_wheel(Path(built["wheel"])) as new:
        assert changed_files(old, new) == [f"{old.dist_info}/cuwheels.json"]
    assert built["steps_run"] == 0
    assert built["steps_cached"] == 2
    return json.loads(Path(f"{built['wheel']}.report.json").read_text())


def test_its_cache_and_locks_give_the_same_binaries_offline(release, stored, tmp_path):
    locks = {path: path.read_bytes() for path in stored.directory.glob("*.lock/*/*")}
    assert locks
    report = assert_rebuilt(stored, tmp_path, "--offline", env=stored.env)
    objects = [run["cached"] for run in report["runs"] if run["tool"] == "host"]
    assert objects == [release.commit != FIRST] * 2  # the first left its objects to ccache
    assert {path: path.read_bytes() for path in stored.directory.glob("*.lock/*/*")} == locks
    old = json.loads(Path(f"{stored.wheel}.report.json").read_text())
    assert ".runs[].tool" in keys(old)
    assert keys(old) <= keys(report)


def test_its_remote_cache_serves_an_empty_machine(stored, tmp_path):
    env = {"CUWHEELS_CACHE": str(private_cache(tmp_path / "cache").root)}
    assert_rebuilt(stored, tmp_path, "--remote-cache", stored.directory / "remote", env=env)


def test_its_exported_cache_serves_an_empty_machine(stored, tmp_path):
    env = {"CUWHEELS_CACHE": str(private_cache(tmp_path / "cache").root)}
    imported = cuwheels("cache", "import", stored.directory / "exported.tar", env=env)
    assert imported.code == 0
    assert_rebuilt(stored, tmp_path, env=env)


def test_its_wheel_differs_only_by_the_release(stored, tmp_path):
    """Today's locks also lack some tools that its record lists."""
    known = "--recipe", stored.recipe, "--stack", copy_stack(tmp_path)
    result = cuwheels("reproduce", stored.wheel, *known, env=stored.env)
    assert result.code == 1, result.stderr
    assert "another release of cuwheels built this wheel" in result.stdout


def test_what_only_later_releases_stored_opens(release, stored, tmp_path):
    """Published compile results, step costs, a pylock file and the results of a GPU kit."""
    if release.commit == FIRST:
        pytest.skip("it had none of these")
    env = {"CUWHEELS_CACHE": str(private_cache(tmp_path / "cache").root)}
    site = shutil.copytree(stored.directory / "site", tmp_path / "site")
    assert_rebuilt(stored, tmp_path, "--remote-cache", site, env=env)

    costs = Costs(0)
    costs.merge((stored.cache / "v1/costs/tiny-ext.json").read_bytes())
    assert "kernel.cu" in costs.sources("cicc")

    gpu = {"name": "A100", "capability": "8.0", "driver": "580.1"}
    wheel = {"file": stored.wheel.name, "sha256": file_digest(stored.wheel), "status": "passed"}
    result = tmp_path / "result.json"
    result.write_text(json.dumps({"format": 1, "torch": "2.12.0", "gpu": gpu, "wheels": [wheel]}))
    index = "index", stored.directory / "dist", "--out", site, "--gpu-result", result, *stored.known
    assert release.run(*index, env=stored.env).code == 0
    (pylock,) = site.glob("*/pylock.py312.toml")
    before = [pylock.read_text(), (site / "wheels.json").read_text()]
    assert 'name = "torch"' in before[0]
    assert in_process(*index).code == 0
    assert [pylock.read_text(), (site / "wheels.json").read_text()] == before


def test_its_projects_table_and_locks_give_the_same_plan(release, stored, tmp_path):
    if release.commit == FIRST:
        pytest.skip("it had no [tool.cuwheels]")
    table = f'[tool.cuwheels]\nstacks = ["{DEFAULT_STACK}"]\ngpus = ["A100"]\npythons = ["3.13"]\n'
    write_files(tmp_path, PROJECT | {"pyproject.toml": table})
    assert release.run("lock", tmp_path, env=stored.env).code == 0
    commit_all(tmp_path)
    locks = {path: path.read_bytes() for path in tmp_path.glob("cuwheels.lock/*/*/*")}
    assert len(locks) == 3
    old = release.run("plan", tmp_path, "--json", env=stored.env).build
    new = in_process("plan", tmp_path, "--json").build
    assert [new[key] for key in ("version", "python", "targets")] == [
        old["version"],
        "3.13",
        ["sm_80"],
    ]
    assert in_process("lock", tmp_path).code == 0
    assert {path: path.read_bytes() for path in locks} == locks


def test_its_site_keeps_its_wheel_beside_a_new_one(stored, tmp_path):
    site = shutil.copytree(stored.directory / "site", tmp_path / "site")
    (before,) = json.loads((site / "wheels.json").read_text())["wheels"]
    planned = in_process(
        "plan", stored.recipe, "--stack", stored.stack, "--archs=8.0", "--unpublished", site
    )
    assert "There is nothing to build" in planned.stdout
    made_up_wheel(tmp_path / "new", "other", "1+torch2.12.0.cu133", RECORD)
    assert in_process("index", tmp_path / "new", "--out", site).code == 0
    after = json.loads((site / "wheels.json").read_text())["wheels"]
    assert len(after) == 2
    assert before in after


def test_its_report_still_tells_of_a_host_build(stored, tmp_path):
    dist = shutil.copytree(stored.directory / "dist", tmp_path / "dist")
    (report,) = dist.glob("*/*.report.json")
    report.write_text(report.read_text().replace('"sandbox"', '"host"'))
    result = in_process("publish", dist, "--to", tmp_path / "to", "--allow-partial", *stored.known)
    assert "[not-isolated]" in result.stderr


def test_its_own_recipes_stacks_and_locks_open(release):
    assert len([load_recipe(str(path)) for path in release.source.glob("recipes/*.toml")]) >= 13
    assert [load_stack(str(path)) for path in release.source.glob("stacks/*.toml")]
    assert [load_toml(path, Lock) for path in release.source.glob("stacks/*.lock/*/*.toml")]


def keys(value, above=""):
    """The path of every key in a JSON value."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{above}[]")}
    if not isinstance(value, dict):
        return set()
    return {key for k, v in value.items() for key in {f"{above}.{k}", *keys(v, f"{above}.{k}")}}


def calls(stored, out):
    """By name, the arguments of a call and the exit code that the release documents for it."""
    log = out / "failure.log"
    write_files(out, {log.name: "ImportError: x.so: undefined symbol: _ZN3c104cuda9SetDeviceEi\n"})
    renamed = shutil.copy(stored.wheel, out / stored.wheel.name.replace("1.0+", "2.0+"))
    dist = stored.directory / "dist"
    known = stored.known
    return {
        "plan": (["plan", "flash-attn", "xformers", "--shard-hours=0.1"], 0),
        "plan --all": (["plan", "--all", "--shard-hours=0.1"], 0),
        "build": (stored.build(out / "dist"), 0),
        "build --shard": (stored.build(out / "dist", "--shard=2/2"), 0),
        "verify": (["verify", stored.wheel, *known], 0),
        "inspect": (["inspect", stored.wheel], 0),
        "matrix": (["matrix", "--torch=2.12"], 0),
        "cache": (["cache", "show"], 0),
        "index": (["index", dist, "--out", out / "site", *known], 0),
        "doctor": (["doctor", stored.wheel, "--env", sys.executable, "--gpu=9.0"], 1),
        "explain": (["explain", log], None),
        "a failed check": (["verify", renamed, *known], 1),
        "bad input": (["build", "no-such-recipe"], 2),
        "a stop": (stored.build(out / "stopped", "--time-limit=0.2s"), 75),
    }


def test_every_json_key_and_exit_code_is_still_there(release, stored, tmp_path):
    old_calls = calls(stored, tmp_path / "old")
    new_calls = calls(stored, tmp_path / "new")
    # Each version installs the toolchain anew after the other, so they do not take turns.
    olds = {n: release.run(*call, "--json", env=stored.env) for n, (call, _) in old_calls.items()}
    for name, (_, code) in old_calls.items():
        old = olds[name]
        new = cuwheels(*new_calls[name][0], "--json", env=stored.env)
        if code is not None:
            assert old.code == code, (name, old.stderr)
        assert new.code == old.code, (name, new.stderr)
        assert keys(old.json), name
        assert keys(old.json) - keys(new.json) == set(), name


def test_every_command_flag_and_variable_is_still_there(release):
    page = (release.source / "docs/commands.md").read_text()
    sections = re.findall(r"(?ms)^## cuwheels ([^\n]+)\n\n```text\n(.*?)\n```", page)
    assert len(sections) > 17
    word_pattern = r"(?m)(?<=^[ │] )--[\w-]+|(?<=^│ \*  )--[\w-]+|(?<=^│    )--[\w-]+|CUWHEELS_\w+"
    assert "--archs" in re.findall(word_pattern, dict(sections)["build"])
    for command, text in sections:
        now = in_process(*command.split(), "--help").stdout
        assert f"cuwheels {command}" in now
        for word in re.findall(word_pattern, text):
            assert re.search(rf"{word.strip()}(?![\w-])", now), (command, word)
    manual = "".join(path.read_text() for path in release.source.glob("docs/**/*.md"))
    variables = set(re.findall(r"CUWHEELS_(?!TEST_)\w+", manual))
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    assert "CUWHEELS_CACHE" in variables
    assert variables <= set(re.findall(r"CUWHEELS_\w+", source))


def test_every_finding_code_is_still_there(release):
    tables = (release.source / "docs/checking.md").read_text().partition("| Code |")[2]
    codes = set(re.findall(r"`([a-z0-9-]+)`(?=(?:, `\S+`)? \|)", tables))
    assert len(codes) > 15
    assert codes <= set(Code)


def test_the_nox_sessions_for_users_are_still_there(release):
    def sessions(root):
        command = [sys.executable, "-m", "nox", "--list", "--json", "-f", root / "noxfile.py"]
        listed = subprocess.check_output([*command, "--keywords", "not no_such_session"])
        return {session["session"] for session in json.loads(listed)}

    builds = {name for name in sessions(release.source) if name.startswith("build-")}
    assert "build-flash_attn" in builds
    assert builds | {"release", "verify", "image", "lint", "tests"} <= sessions(ROOT)

"""The workflows, run by `act`: a fork's first weeks, one after another."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tomli_w
import uv
from support.commands import cuwheels
from support.fork import forked
from support.projects import PROJECTS, copy_stack, lock_dir
from support.scripted import FILES, own_kernels
from support.trees import commit_all, git, write_files

from cuwheels.plan.catalog import DEFAULT_STACK, load_stack
from cuwheels.util import write_script

pytestmark = pytest.mark.slow
VERSION = "1.0+torch2.12.0.cu133"
INSTALLERS = [sys.executable, "-m", "pip"], [uv.find_uv_bin(), "pip"]
# These names are not on PyPI, which `outdated` and the installers also ask.
SHARDED, PLAIN, BROKEN = (f"cuwheels-test-{word}" for word in ("sharded", "plain", "broken"))


def add_recipe(fork, name, script=None, **tables):
    module = name.replace("-", "_")
    tree = fork.directory / name
    shutil.copytree(PROJECTS / "tiny_kernels", tree)
    shutil.copytree(PROJECTS / "tiny_common", tree / "third_party/common")
    files = FILES | {"build.sh": script or (tree / "build.sh").read_text()}

    def renamed(text):
        return text.replace("tiny_ext", module).replace("tiny-ext", name)

    write_files(tree, {renamed(path): renamed(text) for path, text in files.items()})
    pin = {"version": "1.0", "git": str(tree), "commit": commit_all(tree)}
    recipe = {"format": 1, "name": name, "pin": [pin], "check": {"smoke": f"import {module}"}}
    write_files(fork.repository, {f"recipes/{name}.toml": tomli_w.dumps(recipe | tables)})
    assert cuwheels("lock", name, env=fork.env).code == 0


@pytest.fixture
def fork(tmp_path):
    with forked(tmp_path) as fork:
        (fork.repository / "stacks").mkdir()
        stack = copy_stack(fork.repository / "stacks")
        text = re.sub("gpus = .*", 'gpus = "8.0"', stack.read_text())
        stack.write_text(re.sub("pythons = .*", 'pythons = ["3.12"]', text))
        for lock in lock_dir(load_stack(str(stack))).glob("python*-*"):
            lock.unlink()
        add_recipe(fork, SHARDED, cost={"kernel-files": 2, "cpu-minutes-per-target": 1e6})
        add_recipe(fork, PLAIN, cost={"kernel-files": 2, "cpu-minutes-per-target": 1})
        fork.commit()
        yield fork


def rebuild(fork, *words, **options):
    return fork.run("rebuild.yml", WHEELS_PLAN=" ".join([SHARDED, PLAIN, *words]), **options)


def installed(fork, name, index=DEFAULT_STACK):
    """The version and the build number that pip and uv both take from the served pages."""
    base = f"{fork.pages_url}/{index}"
    found = set()
    options = ["--no-deps", "--no-cache-dir", "--python-version=3.12"]
    options += [f"--index-url={base}/simple/", f"--constraint={base}/constraints.txt"]
    for installer in INSTALLERS:
        with tempfile.TemporaryDirectory() as target:
            subprocess.run([*installer, "install", name, *options, f"--target={target}"])
            records = [json.loads(p.read_text()) for p in Path(target).glob("*/cuwheels.json")]
            found.add(next(((r["version"], r.get("build-number", 0)) for r in records), None))
    (agreed,) = found
    return agreed


def steps_run(fork, name):
    (report,) = fork.directory.glob(f"artifacts/{fork.runs}/wheels {name} */*/*.json")
    return json.loads(report.read_text())["steps_run"]


def test_a_forks_first_weeks(fork):
    for week in (
        first_release,
        nothing_new,
        a_yank,
        a_build_number,
        a_tag_whose_shard_times_out,
        one_recipe_failing,
        a_new_torch,
    ):
        week(fork)


def first_release(fork):
    is_ok, log = rebuild(fork)
    assert is_ok, log
    assert installed(fork, SHARDED) == (VERSION, 0)
    assert installed(fork, PLAIN) == (VERSION, 0)
    assert steps_run(fork, SHARDED) == 0
    assert len(list(fork.directory.glob("attested/*.whl"))) == 2
    page = (fork.directory / "pages/index.html").read_text()
    assert page.count("--remote-cache github://me/wheels") == 2
    assert (
        'name = "torch"'
        in (fork.directory / f"pages/{DEFAULT_STACK}/pylock.py312.toml").read_text()
    )


def nothing_new(fork):
    uploads = len(fork.github.uploaded)
    is_ok, log = rebuild(fork)
    assert is_ok, log
    assert len(fork.github.uploaded) == uploads
    assert [path.name for path in fork.directory.glob(f"artifacts/{fork.runs}/*")] == ["pages-1"]
    assert installed(fork, PLAIN) == (VERSION, 0)


def a_yank(fork):
    (wheel,) = fork.directory.glob("attested/*plain*.whl")
    (empty := fork.directory / "empty").mkdir()
    yank = cuwheels("publish", empty, "--to=github://me/wheels", "--yank", wheel.name, env=fork.env)
    assert yank.code == 0, yank.stderr
    is_ok, log = rebuild(fork)
    assert is_ok, log
    assert installed(fork, PLAIN) is None
    assert installed(fork, SHARDED) == (VERSION, 0)


def a_build_number(fork):
    (fork.directory / "expired").touch()  # the earlier results, once the run has been planned
    is_ok, log = rebuild(fork, "--build-number 1")
    (fork.directory / "expired").unlink()
    assert is_ok, log
    assert installed(fork, PLAIN) == (VERSION, 1)
    assert steps_run(fork, PLAIN) == 0  # from the results that the first week published
    assert steps_run(fork, SHARDED) == 0


def a_tag_whose_shard_times_out(fork):
    real = Path(sys.executable).with_name("cuwheels")
    short = '[ "$last" = 5h20m ] && last=2s; set -- "$@" "$last"'
    hurried = f'case "$*" in *--shard=1/2*) for last; do shift; {short}; done ;; esac\n'
    hurried += f'exec {real} "$@"'
    write_script(fork.directory / "bin/cuwheels", hurried)
    plan = f"{SHARDED} --build-number 2"
    is_ok, log = fork.run("release.yml", "push", "refs/tags/v1", WHEELS_PLAN=plan)
    (fork.directory / "bin/cuwheels").unlink()
    assert is_ok, log
    assert "Stopped for the time limit" in log
    assert steps_run(fork, SHARDED) > 0
    assert installed(fork, SHARDED) == (VERSION, 1)
    assert fork.github.workflow_calls.pop() == ("pages.yml/dispatches", {"ref": "main"})
    is_ok, log = fork.run("pages.yml", "workflow_dispatch")
    assert is_ok, log
    assert installed(fork, SHARDED) == (VERSION, 2)


def one_recipe_failing(fork):
    add_recipe(fork, BROKEN, "exit 1", cost={"kernel-files": 1, "cpu-minutes-per-target": 1})
    fork.commit()
    is_ok, log = rebuild(fork, BROKEN, "--build-number 2")
    assert not is_ok, log
    assert installed(fork, PLAIN) == (VERSION, 2)
    assert installed(fork, BROKEN) is None
    git(fork.repository, "revert", "--no-edit", "HEAD")


def a_new_torch(fork):
    """The fork has only the default stack, so PyPI's newest torch is new to it."""
    is_ok, log = fork.run("update.yml")
    assert is_ok, log
    (pull,) = fork.github.pulls
    stack = re.search(r"Added (\S+):", pull["body"])[1]
    assert log.count("passed the rehearsal") == 2
    assert "passed" in fork.github.comments.pop()
    assert fork.github.workflow_calls == [("rebuild.yml/enable", None)]
    git(fork.repository, "merge", pull["head"])
    is_ok, log = rebuild(fork, f"--stack {DEFAULT_STACK} --stack newest --build-number 2")
    assert is_ok, log
    assert installed(fork, PLAIN, stack) == (f"1.0+{stack.replace('-', '.')}", 2)
    assert installed(fork, PLAIN) == (VERSION, 2)


def test_a_stacks_own_torch_is_built_by_one_job_and_handed_on(fork):
    name = "cuwheels-test-c"
    script = "echo 'int one = 1;' | gcc -shared -xc - -o tiny_ext/_C.so"
    add_recipe(fork, name, script, cuda={"kernels": "none"})  # this torch brings no CUDA runtime
    tree = shutil.copytree(PROJECTS / "tiny_torch", fork.directory / "torch")
    recipe = {
        **{"format": 1, "name": "torch", "is-torch": True, "cuda": {"kernels": "none"}},
        "pin": [{"version": "2.12.0", "git": str(tree), "commit": commit_all(tree)}],
        "build": {"requires": ["setuptools"], "env": {"VERSION": "${full_version}"}},
        "wheel": {"python-tag": "cp312-abi3"},
        "check": {"requires": ["iniconfig"], "smoke": "import torch"},
    }
    stack = (fork.repository / f"stacks/{DEFAULT_STACK}.toml").read_text()
    files = {"recipes/torch.toml": tomli_w.dumps(recipe)}
    write_files(fork.repository, files | {"stacks/own.toml": f'{stack}torch-recipe = "torch"\n'})
    toolchain = f"stacks/{DEFAULT_STACK}.lock/linux-x86_64/toolchain.toml"
    same_tools = (fork.repository / toolchain).read_text()
    write_files(fork.repository, {toolchain.replace(DEFAULT_STACK, "own"): same_tools})
    assert cuwheels("lock", "torch", name, "--stack=own", env=fork.env).code == 0
    fork.commit()
    is_ok, log = fork.run("rebuild.yml", WHEELS_PLAN=f"{name} --stack own")
    assert is_ok, log
    assert len(re.findall(r"\] compile$", log, re.MULTILINE)) == 2
    assert installed(fork, "torch", "own") == ("2.12.0+cu133", 0)
    assert installed(fork, name, "own") == (VERSION, 0)


AUTHORS_WORKFLOW = """
on: push
jobs:
  first:
    runs-on: ubuntu-24.04
    outputs: {finished: "${{ steps.build.outputs.finished }}"}
    steps:
      - uses: actions/checkout@v5
      - id: build
        uses: me/cuwheels@v1
        with: {time-limit: "${{ vars.LIMIT }}", may-pause: true}
  second:
    needs: first
    if: needs.first.outputs.finished != 'true'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: me/cuwheels@v1
"""


def test_the_action_builds_another_repository_and_goes_on_in_a_second_job(tmp_path):
    with forked(tmp_path) as fork:
        for name in (".github", "tools", "src"):
            shutil.rmtree(fork.repository / name)
        (fork.repository / "action.yml").unlink()
        own_kernels(fork.repository)
        write_files(fork.repository, {".github/workflows/wheels.yml": AUTHORS_WORKFLOW})
        assert cuwheels("lock", fork.repository).code == 0
        fork.commit()
        git(fork.repository, "tag", "v1.0")
        is_ok, log = fork.run("wheels.yml", "push", LIMIT="1s")
        assert is_ok, log
        assert "Stopped for the time limit" in log
        (wheel,) = fork.directory.glob("artifacts/1/wheels cuwheels */*/*.whl")
        assert wheel.name.startswith(f"tiny_ext-{VERSION}-")
        is_ok, log = fork.run("wheels.yml", "push", LIMIT="1h")
        assert is_ok, log
        assert steps_run(fork, "cuwheels") == 0
        assert "{results,latest}.tar" in log  # it took the second job's results, and then its own
        assert len(list(fork.directory.glob("artifacts/2/results *"))) == 1

"""Releases of a real wheel, and the workflows."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import yaml
from support import mock_services
from support.caches import private_cache
from support.http import mock_service
from support.projects import ROOT, copy_stack
from support.servers import conda_program

from cuwheels.wheel.archive import open_wheel

WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())


def test_the_workflows_pass_actionlint_and_zizmor():
    subprocess.run([conda_program("actionlint", "actionlint"), *WORKFLOWS], check=True, cwd=ROOT)
    zizmor = Path(sys.executable).with_name("zizmor")
    subprocess.run(
        [zizmor, "--offline", "--config=.github/zizmor.yml", ".github"], check=True, cwd=ROOT
    )


def test_publishing_refuses_fewer_gpus_a_host_build_and_a_broken_wheel(tiny, wheel, tmp_path):
    dist = shutil.copytree(wheel.parent, tmp_path / "dist")

    def publish(*options):
        return tiny.run("publish", dist, "--to", tmp_path / "to", "--recipe", tiny.recipe, *options)

    assert "lacks 9.0 10.0 12.0, which its stack promises" in publish().stderr
    (report,) = dist.glob("*.json")
    report.write_text(report.read_text().replace('"sandbox"', '"host"'))
    assert "--allow-host" in publish("--allow-partial").stderr
    (dist / wheel.name).rename(dist / wheel.name.replace("cp312", "cp313"))
    assert "[metadata]" in publish("--allow-partial", "--allow-host").stderr
    assert not (tmp_path / "to").exists()


def test_a_release_builds_only_what_is_missing(kernels, kernels_build, tmp_path):
    def release(*options, out):
        places = "--to", tmp_path / "site", "--out", tmp_path / out
        arguments = kernels.recipe, "--archs", "8.0", "--allow-partial", *places, *options
        return kernels.run("release", *arguments, env={"TORCH_CUDA_ARCH_LIST": "nonsense"}).json

    (link,) = release("--build-number", "2", out="first")["new"]
    assert "/torch2.12.0-cu133-sm80/wheels/tiny_ext-1.0%2Btorch2.12.0.cu133.sm80-2-py3-" in link
    with open_wheel(next(tmp_path.glob("site/*/wheels/*.whl"))) as wheel:
        assert wheel.headers("WHEEL")["Build"] == "2"
    # The binaries need less, but an installer goes by the tag.
    assert json.loads((tmp_path / "site/wheels.json").read_text())["wheels"][0]["glibc"] == "2.28"
    assert release(out="second")["new"] == []
    assert not (tmp_path / "second").exists()


class Actions:
    """Runs a workflow's commands, and carries its artifacts. Each job gets an empty machine."""

    def __init__(self, directory, values):
        self.directory, self.values, self.artifacts = directory, values, {}
        self.workflow = yaml.safe_load((ROOT / ".github/workflows/rebuild.yml").read_text())

    def run(self, name, number=0, matrix=None):
        machine = Path(tempfile.mkdtemp(dir=self.directory))
        values = self.values | {f"matrix.{key}": value for key, value in (matrix or {}).items()}
        values["strategy.job-index"] = str(number)

        def filled(table):
            expression = r"\$\{\{ ([\w.-]+).*?\}\}"
            return {k: re.sub(expression, lambda m: values[m[1]], str(v)) for k, v in table.items()}

        env = os.environ | filled(self.workflow["env"]) | {"GITHUB_OUTPUT": str(machine / "output")}
        env["CUWHEELS_CACHE"] = str(private_cache(machine / "cache").root)
        env["PATH"] = (
            f"{Path(sys.executable).parent}:{conda_program('jq', 'jq').parent}:{env['PATH']}"
        )
        for step in self.workflow["jobs"][name]["steps"]:
            if "run" in step:
                command = ["bash", "-eo", "pipefail", "-c", step["run"]]
                subprocess.run(
                    command, check=True, cwd=machine, env=env | filled(step.get("env", {}))
                )
            elif "upload-artifact" in step["uses"]:
                given = filled(step["with"])
                self.artifacts[given["name"]] = machine / given["path"]
            elif "download-artifact" in step["uses"]:
                given = filled(step["with"])
                for artifact in (
                    p for n, p in self.artifacts.items() if fnmatch(n, given["pattern"])
                ):
                    shutil.copytree(artifact, machine / given["path"], dirs_exist_ok=True)
        return machine

    def plan(self):
        return json.loads((self.run("plan") / "output").read_text().removeprefix("jobs="))


def test_the_scheduled_workflows_commands_publish_a_sharded_wheel_once(
    kernels, tmp_path, monkeypatch
):
    own = tmp_path / "config/cuwheels"
    (own / "recipes").mkdir(parents=True)
    kernels.recipe_with(own / "recipes", cost={"kernel-files": 2, "cpu-minutes-per-target": 1e6})
    stack = copy_stack(own / "stacks")
    stack.write_text(re.sub("gpus = .*", 'gpus = "8.0"', stack.read_text()))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(own.parent))
    monkeypatch.delenv("GH_TOKEN", raising=False)
    values = {
        "vars.WHEELS_TARGET": "github://me/wheels",
        "vars.WHEELS_PLAN": "tiny-ext",
        "github.token": mock_services.TOKEN,
        "secrets.HF_TOKEN": "",
        "steps.pages.outputs.base_url": "https://example.invalid",
    }
    with mock_service(mock_services.GitHub()) as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        actions = Actions(tmp_path, values)
        jobs = actions.plan()
        assert [job["shard"] for job in jobs["shards"]] == ["1/2", "2/2"]
        for number, job in enumerate(jobs["shards"]):
            actions.run("shards", number, job)
        (report,) = actions.run("wheels", 0, *jobs["wheels"]).glob("dist/*/*.json")
        assert json.loads(report.read_text())["steps_run"] == 0
        (page,) = actions.run("publish").glob("site/*/simple/tiny-ext/index.html")
        assert f"{github.url}/me/wheels/releases/download/" in page.read_text()
        assert actions.plan() == {"shards": [], "wheels": []}

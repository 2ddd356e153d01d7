"""Releases of a real wheel, and the workflows."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import uv
from support.commands import in_process
from support.http import serving
from support.projects import ROOT
from support.servers import conda_program
from support.wheels import repack

from cuwheels.model.listing import FOREIGN_SOURCE
from cuwheels.wheel.archive import open_wheel

WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())


def test_the_workflows_pass_actionlint_and_zizmor():
    subprocess.run([conda_program("actionlint", "actionlint"), *WORKFLOWS], check=True, cwd=ROOT)
    zizmor = Path(sys.executable).with_name("zizmor")
    subprocess.run(
        [zizmor, "--offline", "--config=.github/zizmor.yml", ".github", "action.yml"],
        check=True,
        cwd=ROOT,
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


def test_someone_elses_wheel_is_published_once_it_passes_on_a_named_stack(
    tiny, wheel, tmp_path, monkeypatch
):
    def drop_the_record(tree):
        (info,) = tree.glob("*.dist-info")
        (info / "cuwheels.json").unlink()
        metadata = (info / "METADATA").read_text()
        (info / "METADATA").write_text(re.sub(r"(?m)^Version: .*", "Version: 1.0", metadata))
        info.rename(tree / "tiny_ext-1.0.dist-info")

    def break_it(tree):
        drop_the_record(tree)
        next(tree.rglob("*.so")).write_bytes(b"\x7fELF")

    def publish(change, *options):
        directory = Path(tempfile.mkdtemp(dir=tmp_path), "theirs")
        directory.mkdir()
        name = re.sub(r"\+[^-]+", "", wheel.name)
        repack(wheel, directory.parent, change, name).rename(directory / name)
        return in_process("publish", directory, "--to", tmp_path / "site", *options)

    monkeypatch.setenv("CUWHEELS_CACHE", str(tiny.cache.root))
    stack = "--stack", tiny.stack
    assert "with --stack" in publish(drop_the_record).stderr
    assert "lacks 9.0 10.0 12.0" in publish(drop_the_record, *stack).stderr
    assert publish(break_it, *stack, "--allow-partial").code != 0
    assert not (tmp_path / "site").exists()
    assert publish(drop_the_record, *stack, "--allow-partial").code == 0
    assert FOREIGN_SOURCE in (tmp_path / "site/index.html").read_text()
    assert (tmp_path / "site" / wheel.parent.name / "simple/tiny-ext/index.html").exists()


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


def test_the_pages_one_line_installs_the_wheel_with_its_locked_torch(
    kernels, kernels_wheel, workspace, tmp_path
):
    with serving(site := tmp_path / "site") as url:
        options = "--to", site, "--url", url, "--recipe", kernels.recipe, "--allow-partial"
        assert kernels.run("publish", kernels_wheel.parent, *options).code == 0
        (line,) = re.findall("(?m)^uv (pip install --req.*)", (site / "README.md").read_text())
        python = workspace.host_path("python") / "bin/python"
        where = "--dry-run", "--python", python, "--target", tmp_path / "empty"
        command = uv.find_uv_bin(), *line.split(), *where
        planned = subprocess.run(command, capture_output=True, text=True).stderr
    versions = dict(re.findall(r" \+ (\S+)==(\S+)", planned))
    assert versions.pop("tiny-ext", planned) == "1.0+torch2.12.0.cu133.sm80"
    assert versions == kernels.locks().base.versions

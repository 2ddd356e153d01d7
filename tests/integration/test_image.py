"""The build image, made and run by a real Docker daemon."""

import json
import os
import shutil
import subprocess

import pytest
from support.commands import in_process
from support.projects import ROOT
from support.servers import docker_daemon

from cuwheels.util import file_digest

pytestmark = pytest.mark.image
BASE = os.environ.get("CUWHEELS_TEST_IMAGE", "ubuntu:24.04")
TAG = "cuwheels-test"
CONFINED = (
    "--network=none",
    "--user=1234:1234",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
)


@pytest.fixture(scope="module")
def docker():
    with docker_daemon(BASE) as env:

        def docker(*words):
            command = ["docker", *map(str, words)]
            return subprocess.check_output(command, env=os.environ | env, text=True)

        build(docker, ROOT, TAG)
        yield docker


def build(docker, checkout, tag):
    options = f"--file={checkout}/docker/Dockerfile", f"--build-arg=BASE={BASE}", "--network=host"
    docker("build", *options, f"--tag={tag}", checkout)


def test_xformers_is_the_sandboxs_and_a_release_takes_it(docker, tmp_path):
    (dist := tmp_path / "dist").mkdir()
    dist.chmod(0o777)
    docker(
        "run", "--rm", *CONFINED, f"--volume={dist}:/out", TAG, "build", "xformers", "--archs=9.0"
    )
    (wheel,) = dist.glob("*/*.whl")
    report = json.loads(wheel.with_name(f"{wheel.name}.report.json").read_text())
    assert report["runner"] == "image"
    assert report["had_network"] is False
    own = in_process("build", "xformers", "--archs=9.0", "--out", tmp_path / "own", "--json").build
    assert own["runner"] == "sandbox"
    assert file_digest(wheel) == own["sha256"]
    assert in_process("publish", dist, "--to", tmp_path / "site", "--allow-partial").code == 0


@pytest.mark.parametrize(
    "shell",
    [[TAG, "sh", "-c"], ["--entrypoint=env", TAG, "-i", "bash", "--login", "-c"]],
    ids=["as GitLab starts it", "as ssh does"],
)
def test_a_shell_has_nvcc_torch_and_cuwheels(docker, shell):
    script = "nvcc --version; python -c 'import torch; print(torch.__version__)'; cuwheels cache"
    output = docker("run", "--rm", *CONFINED, *shell, script)
    assert "release 13.3" in output
    assert "2.12.0+cu130" in output
    assert "/cuwheels/cache" in output


def test_it_stays_up_with_no_command_and_no_terminal_and_stops_at_once(docker):
    container = docker("run", "--detach", *CONFINED, TAG).strip()
    try:
        assert "release 13.3" in docker("exec", container, "bash", "-lc", "sleep 2; nvcc --version")
        docker("stop", container)
        assert docker("wait", container).strip() != "137"  # which would mean that it was killed
    finally:
        docker("rm", "--force", container)


@pytest.mark.parametrize("name", ["libtorch_cuda.so", "cc1plus", "cicc"])
def test_the_toolchain_is_stored_once(docker, name):
    search = "find", "/cuwheels", "-name", name, "-size", "+1M", "-printf", r"%i\n"
    inodes = docker("run", "--rm", TAG, *search)
    assert len(inodes.split()) > 1
    assert len(set(inodes.split())) == 1


def test_the_toolchains_layer_survives_a_change_to_cuwheels(docker, tmp_path):
    checkout = shutil.copytree(ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".venv"))
    for name in ("src/cuwheels/build/pipeline.py", "recipes/xformers.toml", "pyproject.toml"):
        with (checkout / name).open("a") as file:
            file.write("# A change.\n")
    build(docker, checkout, f"{TAG}-changed")

    def largest_layer(tag):
        rows = docker("history", "--human=false", "--format={{.Size}} {{.CreatedAt}}", tag)
        return max(rows.splitlines(), key=lambda row: int(row.split()[0]))

    assert docker("images", "--quiet", TAG) != docker("images", "--quiet", f"{TAG}-changed")
    assert largest_layer(TAG) == largest_layer(f"{TAG}-changed")

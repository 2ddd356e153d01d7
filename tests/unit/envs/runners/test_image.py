"""The image's runner, with a directory in the place of /cuwheels."""

import os
import socket

import pytest
from support.trees import write_files

from cuwheels.context import Events
from cuwheels.envs.runners.image import ImageRunner
from cuwheels.envs.runners.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    write_files(tmp_path, {"root/.image": "", "work/input": "mine"})
    runner = ImageRunner(Events(), tmp_path / "root")
    workspace = Workspace(runner, tmp_path / "log", env={"PATH": os.defpath})
    return workspace.with_dir("work", tmp_path / "work", writable=True)


def output_of(workspace, script):
    workspace.run("The script", "sh", "-c", f"({script}) >output")
    return (workspace.host_path("work") / "output").read_text().split()


def test_a_jobs_directories_really_are_at_the_fixed_paths(workspace, tmp_path):
    write_files(tmp_path, {"cached/bin/nvcc": ""})
    workspace = workspace.with_dir("cuda", tmp_path / "cached")
    paths = output_of(workspace, "realpath input ../cuda/bin/nvcc")
    assert paths == [f"{tmp_path}/root/work/input", f"{tmp_path}/root/cuda/bin/nvcc"]


def test_a_job_sees_nothing_of_the_one_before(workspace, tmp_path):
    write_files(tmp_path / "first", {"same-size": "a", "only-first": "", "kind/file": ""})
    write_files(tmp_path / "second", {"same-size": "b", "kind": "file"})
    (tmp_path / "first/link").symlink_to("kind")
    (tmp_path / "second/link").symlink_to("same-size")
    write_files(tmp_path, {"root/work/of-a-killed-build": ""})
    first = workspace.with_dir("python", tmp_path / "first").with_dir("prefix", tmp_path / "first")
    assert output_of(first, "ls") == ["input", "output"]
    second = workspace.with_dir("python", tmp_path / "second")
    assert output_of(second, "ls ../python") == ["kind", "link", "same-size"]
    assert output_of(second, "cat ../python/link") == ["b"]
    assert output_of(second, "ls ..") == ["python", "work"]


def test_a_socket_is_reached_through_its_directory(workspace, tmp_path, monkeypatch):
    (tmp_path / "sockets").mkdir()
    monkeypatch.chdir(tmp_path / "sockets")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("steps")
        workspace = workspace.with_dir("socket", tmp_path / "sockets")
        assert output_of(workspace, "test -S ../socket/steps && echo yes") == ["yes"]

"""`cuwheels build .` as an author uses it: releases, quick builds and a failed build's shell."""

import os
import subprocess
from pathlib import Path

import pytest
from support.caches import private_cache
from support.commands import command_line, in_process
from support.environments import described_environment
from support.scripted import own_kernels
from support.trees import commit_all, git, replace_in, write_files

from cuwheels.fetch import conda


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(private_cache(tmp_path / "cache").root))
    settings = 'gpus = "A100"\ncheck.command = "python ${project}/tests/try.py"'
    tree = own_kernels(tmp_path / "ext", settings)
    write_files(tree, {"tests/try.py": "import tiny_ext"})
    monkeypatch.chdir(tree)
    return tree


def test_a_release_has_the_same_bytes_from_a_second_clone(tree, tmp_path):
    assert in_process("lock", ".").code == 0
    commit_all(tree)
    git(tree, "tag", "v1.0")
    first = in_process("build", ".", "--json").build
    assert first["version"] == "1.0+torch2.12.0.cu133"
    checks = {check["name"]: check["status"] for check in first["checks"]}
    assert checks["smoke test"] == "passed"
    assert checks["test command"] == "passed"
    git(tmp_path, "clone", tree, "second clone")
    reproduced = in_process("reproduce", first["wheel"], "--recipe", tmp_path / "second clone")
    assert reproduced.code == 0, reproduced.stderr
    assert git(tmp_path / "second clone", "status", "--short") == ""

    write_files(tree, {"tests/try.py": "assert 1 == 2, 'it is wrong'"})
    failed = in_process("build", ".", "--out", tmp_path / "other")
    assert failed.code == 1
    assert "it is wrong" in failed.stderr
    assert list(tmp_path.glob("other/*/*.whl")) == []


def test_a_quick_build_gives_the_library_of_a_whole_one(tree, kernels, tmp_path):
    prefix = tmp_path / "python"
    conda.install(kernels.locks().base.interpreter, prefix, prefix, kernels.ctx)
    venv = described_environment(
        tmp_path / "venv", "2.12.0", "2.12.0", "13.0", prefix / "bin/python"
    )

    def quick(*options):
        return in_process("build", ".", "--quick", "--env", venv, *options)

    def library():
        return next(venv.glob("lib/*/site-packages/tiny_ext/_C.so")).read_bytes()

    def after(file, old, new, is_replayed=True):
        before = library()
        replace_in(tree, file, old, new)
        result = quick()
        assert result.code == 0, result.stderr
        assert ("compile what was edited" in result.stderr) == is_replayed
        assert library() != before

    assert quick().code == 0
    # The edit to scale.cu has to survive the failure of the other file.
    replace_in(tree, "scale.cu", b"*=", b"/=")
    replace_in(tree, "shift.cu", b"+=", b"+= typo +")
    assert "shift.cu(3): error" in quick().stderr
    after("shift.cu", b"+= typo +", b"+=")
    after("third_party/common/constants.h", b"OFFSET", b"OFFSET 5 +")
    replayed = library()
    assert quick("--no-cache").code == 0
    assert library() == replayed
    after("build.sh", b"-Xcompiler -fPIC", b"-Xcompiler -fPIC,-O2", is_replayed=False)
    assert not Path("dist").exists()


def test_a_compile_error_names_the_authors_own_path(tree):
    replace_in(tree, "build.sh", b'"$name.cu"', b'"$PWD/$name.cu"')
    replace_in(tree, "scale.cu", b"*=", b"*= typo +")
    said = in_process("build", ".", "--verbose").stderr
    assert said.count(f"{tree}/scale.cu(") == 2  # in the log and in the error
    assert "/cuwheels/work/src" not in said


def test_a_failed_build_can_be_entered(tree):
    replace_in(tree, "build.sh", b"for name", b"echo left here > clue; exit 1\nfor name")
    ours, theirs = os.openpty()
    with subprocess.Popen(
        command_line("build", ".", "--shell"), stdin=theirs, stdout=subprocess.PIPE, text=True
    ) as build:
        for character in iter(lambda: build.stdout.read(1), ""):
            if character in "$#":  # the end of the prompt
                break
        os.write(ours, b"cat clue; nvcc --version; exit\n")
        printed = build.stdout.read()
    assert "left here" in printed
    assert "release 13.3" in printed
    assert build.returncode == 1

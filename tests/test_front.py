import os
from dataclasses import replace

import pytest

from cuwheels.compile.front import flags
from cuwheels.compile.front.config import Config
from cuwheels.compile.front.step import parse_step
from cuwheels.compile.step_cache import step_key

CONFIG = Config(
    "", None, "", ["--compress-mode=size"], True, [], False, {"/env/python3.12": "/fixed"}
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "k.ptx").write_text("ptx")
    (tmp_path / "knobs").touch()
    return tmp_path


def key(*args):
    return step_key("digest", parse_step("ptxas", list(args)).identity())


def test_step_keys_stay_as_released(folder):
    """If this fails, every user's cache has just been emptied."""
    expected = "10fdaeabf57a1959a85090e1b9320b566172881b043f99cebc43eb7a18ac7a0f"
    assert key("-arch=sm_80", "k.ptx", "-o", "any/where.cubin") == expected


def test_a_tuning_variable_changes_the_key(folder):
    before = key("k.ptx", "-o", "k.cubin")
    os.environ["HOME"] = "/elsewhere"
    assert key("k.ptx", "-o", "k.cubin") == before
    os.environ["NVVM_OPTION"] = "1"
    assert key("k.ptx", "-o", "k.cubin") != before


@pytest.mark.parametrize(
    "extra", ["--options-file knobs", "--apply-controls=knobs", "-x a/b", "-g"]
)
def test_a_call_with_files_that_are_not_accounted_for_is_no_step(folder, extra):
    assert parse_step("ptxas", ["k.ptx", "-o", "k.cubin", *extra.split()]) is None


@pytest.mark.parametrize("own", ["-gencode a=1", "-gencode=a=1", "--generate-code=a=1"])
def test_a_packages_own_targets_can_be_replaced(own):
    config = replace(CONFIG, gencode=["-gencode=planned"])
    arguments = flags.nvcc_arguments([*own.split(), "k.cu", "-o", "k.o"], config)
    assert arguments[:4] == ["k.cu", "-o", "k.o", "-gencode=planned"]


def test_only_a_cubin_is_assembled_from_anothers_ptx():
    own = [f"-gencode=arch=compute_{t}" for t in ("120,code=sm_120", "120,code=compute_120")]
    own.append("-gencode=arch=compute_120a,code=sm_120a")
    config = replace(CONFIG, ptx_from={"120": "100"})
    changed = flags.nvcc_arguments([*own, "k.cu", "-o", "k.o"], config)
    assert changed[:3] == ["-gencode=arch=compute_100,code=sm_120", *own[1:]]


@pytest.mark.parametrize(
    ("call", "is_own"),
    [("-c k.cu -o k.o", True), ("k.cu -o run", False), ("-c k.cu -o a/CMakeScratch/k.o", False)],
)
def test_a_shard_never_leaves_out_a_test_of_the_compiler(call, is_own):
    assert bool(flags.package_source(call.split())) == is_own


def test_nvcc_gets_the_same_flags_for_every_python():
    def arguments(python):
        given = f"-I/env/python3.12/torch --threads 4 -lineinfo -c /src/k.cu -o {python}/k.o"
        return flags.nvcc_arguments(given.split(), CONFIG)

    assert arguments("cp312")[:3] == ["-I/fixed/torch", "-c", "/src/k.cu"]
    assert arguments("cp312")[5:] == arguments("cp313")[5:]


def test_each_source_has_its_own_seed():
    one, other = (flags.nvcc_arguments([f"/{d}/k.cu", "-o", "k.o"], CONFIG) for d in "ab")
    assert one[3:] != other[3:]


def test_the_packages_own_choice_of_a_flag_wins():
    given = ["k.cu", "-o", "k.o", "-compress-mode=speed"]
    assert "--compress-mode=size" not in flags.nvcc_arguments(given, CONFIG)


def test_a_question_to_nvcc_is_left_alone():
    assert flags.nvcc_arguments(["--version"], CONFIG) == ["--version"]

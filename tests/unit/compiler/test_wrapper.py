import os
from dataclasses import replace
from pathlib import Path

import pytest

from cuwheels.compiler.step_cache import step_key
from cuwheels.compiler.wrapper import flags
from cuwheels.compiler.wrapper.cuda_step import parse_cuda_step
from cuwheels.compiler.wrapper.host_step import parse_host_call
from cuwheels.compiler.wrapper.protocol import WrapperConfig

CONFIG = WrapperConfig(
    "", True, "", ["--compress-mode=size"], True, [], False, {"/env/python3.12": "/fixed"}
)


def nvcc_arguments(args, config):
    return flags.nvcc_arguments(args, config, Path("scratch"))


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "k.ptx").write_text("ptx")
    (tmp_path / "knobs").touch()
    return tmp_path


def key(*args):
    return step_key("digest", parse_cuda_step("ptxas", list(args)).identity())


def test_step_keys_stay_as_released(directory):
    """If this fails, every user's cache has just been emptied."""
    expected = "10fdaeabf57a1959a85090e1b9320b566172881b043f99cebc43eb7a18ac7a0f"
    assert key("-arch=sm_80", "k.ptx", "-o", "any/where.cubin") == expected


def test_a_tuning_variable_changes_the_key(directory):
    before = key("k.ptx", "-o", "k.cubin")
    os.environ["HOME"] = "/elsewhere"
    assert key("k.ptx", "-o", "k.cubin") == before
    os.environ["NVVM_OPTION"] = "1"
    assert key("k.ptx", "-o", "k.cubin") != before


@pytest.mark.parametrize(
    "extra", ["--options-file knobs", "--apply-controls=knobs", "-x a/b", "-g"]
)
def test_a_call_with_files_that_are_not_accounted_for_is_no_step(directory, extra):
    assert parse_cuda_step("ptxas", ["k.ptx", "-o", "k.cubin", *extra.split()]) is None


@pytest.mark.parametrize("own", ["-gencode a=1", "-gencode=a=1", "--generate-code=a=1"])
def test_a_packages_own_targets_can_be_replaced(own):
    config = replace(CONFIG, gencode=["-gencode=planned"])
    arguments = nvcc_arguments([*own.split(), "k.cu", "-o", "k.o"], config)
    assert arguments[:4] == ["k.cu", "-o", "k.o", "-gencode=planned"]


def test_only_a_cubin_is_assembled_from_anothers_ptx():
    own = [f"-gencode=arch=compute_{t}" for t in ("120,code=sm_120", "120,code=compute_120")]
    own.append("-gencode=arch=compute_120a,code=sm_120a")
    config = replace(CONFIG, ptx_from={"120": "100"})
    changed = nvcc_arguments([*own, "k.cu", "-o", "k.o"], config)
    assert changed[:3] == ["-gencode=arch=compute_100,code=sm_120", *own[1:]]


@pytest.mark.parametrize(("source", "virtual"), [("a/sort.cu", 120), ("sort/a.cu", 100)])
def test_a_file_can_be_kept_from_sharing_ptx(source, virtual):
    config = replace(CONFIG, ptx_from={"120": "100"}, own_ptx=["sort*"])
    changed = nvcc_arguments(["-gencode=arch=compute_120,code=sm_120", source, "-o", "k.o"], config)
    assert changed[0] == f"-gencode=arch=compute_{virtual},code=sm_120"


@pytest.mark.parametrize(
    ("call", "is_own"),
    [("-c k.cu -o k.o", True), ("k.cu -o run", False), ("-c k.cu -o a/CMakeScratch/k.o", False)],
)
def test_a_shard_never_leaves_out_a_test_of_the_compiler(call, is_own):
    assert bool(flags.package_source(call.split())) == is_own


def test_nvcc_gets_the_same_flags_for_every_python():
    def arguments(python):
        given = f"-I/env/python3.12/torch --threads 4 -lineinfo -c /src/k.cu -o {python}/k.o"
        return nvcc_arguments(given.split(), CONFIG)

    assert arguments("cp312")[:3] == ["-I/fixed/torch", "-c", "/src/k.cu"]
    assert arguments("cp312")[5:] == arguments("cp313")[5:]


def test_each_source_has_its_own_seed():
    one, other = (nvcc_arguments([f"/{d}/k.cu", "-o", "k.o"], CONFIG) for d in "ab")
    assert one[3:] != other[3:]


def test_the_packages_own_choice_of_a_flag_wins():
    given = ["k.cu", "-o", "k.o", "-compress-mode=speed"]
    assert "--compress-mode=size" not in nvcc_arguments(given, CONFIG)


def test_a_question_to_nvcc_is_left_alone():
    assert nvcc_arguments(["--version"], CONFIG) == ["--version"]


@pytest.mark.parametrize("call", ["-c k.cu", "-c a.cu b.cu", "-shared a.cu b.o", "-dlink a.o"])
def test_every_nvcc_call_with_an_input_gets_the_flags_and_a_seed(call):
    arguments = nvcc_arguments(call.split(), CONFIG)
    assert "--compress-mode=size" in arguments
    assert any(word.startswith("--frandom-seed=") for word in arguments)


def test_sources_of_one_name_never_share_nvccs_scratch_files():
    assert "--keep" in nvcc_arguments(["-shared", "x/a.cu", "y/b.cu"], CONFIG)
    assert "--keep" not in nvcc_arguments(["-shared", "x/a.cu", "y/a.cu"], CONFIG)


def test_an_options_file_is_edited_in_a_copy_that_keeps_its_quoting(directory):
    (directory / "scratch").mkdir()
    (directory / "outer").write_text('-DA="b c" -lineinfo -optf inner')
    (directory / "inner").write_text("-compress-mode=speed -c k.cu")
    arguments = nvcc_arguments(["--options-file", "outer"], CONFIG)
    copy = Path(arguments[0].removeprefix("--options-file="))
    assert copy.read_text().splitlines() == ['-DA="b c"', "--options-file=inner"]
    assert "--compress-mode=size" not in arguments


@pytest.mark.parametrize("link", ["@outer", "-Wl,@inner", "-l torch", "-l:libtorch.so"])
def test_torch_is_seen_on_a_link_line_however_it_is_written(directory, link):
    (directory / "outer").write_text("a.o '@inner'")
    (directory / "inner").write_text('"-ltorch_cpu"\r\n')
    assert "-static-libstdc++" not in flags.host_arguments(["-shared", *link.split()], CONFIG)


def test_a_shared_library_is_seen_in_a_response_file(directory):
    (directory / "link").write_text("-shared a.o")
    assert "-static-libstdc++" in flags.host_arguments(["@link"], CONFIG)


@pytest.mark.parametrize(
    "extra",
    [
        *("-fprofile-use", "-specs=own", "-B/tools", "-fplugin=a.so", "-gsplit-dwarf", "@absent"),
        *("--coverage", "-Wa,-adhln=list", "-Wp,@more", "-fa-flag-of-a-later-gcc", "-P", "-flto"),
    ],
)
def test_a_gcc_option_that_is_not_known_to_be_pure_makes_no_step(directory, extra):
    (directory / "a.c").touch()
    assert parse_host_call("gcc", ["-O2", "-c", "a.c"])
    assert parse_host_call("gcc", ["-O2", "-c", "a.c", extra]) is None


def test_a_step_sees_no_variable_that_its_key_lacks(directory):
    (directory / "a.c").touch()
    os.environ.update(LIBRARY_PATH="has-specs", TZ="UTC", PTXAS_FLAGS="-O1")
    assert parse_host_call("gcc", ["-c", "a.c"]).environment == {"TZ": "UTC"}
    assert parse_cuda_step("ptxas", ["k.ptx", "-o", "k.cubin"]).environment == {
        "PTXAS_FLAGS": "-O1"
    }


def test_only_an_older_cxx_standard_is_raised():
    args = ["-std=c++17", "--std", "c++14", "-std=gnu++17", "-std=c++23", "-std=c11", "c++17.cu"]
    raised = ["-std=c++20", "--std", "c++20", "-std=gnu++20", "-std=c++23", "-std=c11", "c++17.cu"]
    assert flags.with_standard(args, 20) == raised

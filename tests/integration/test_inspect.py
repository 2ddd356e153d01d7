"""`inspect` on real binaries. The oracle is cuobjdump."""

import io
import random
import re
import shutil
import subprocess
from contextlib import suppress
from operator import itemgetter

import pytest
from packaging.version import Version
from support.commands import cuwheels, in_process
from support.wheels import repack

from cuwheels.wheel.device_code import Malformed
from cuwheels.wheel.diff import kernel_digests
from cuwheels.wheel.elf import read_binary

TARGETS = [
    "-gencode=arch=compute_80,code=[sm_86,compute_80]",
    "-gencode=arch=compute_90a,code=sm_90a",
    "-gencode=arch=compute_100f,code=sm_100",
]
MODES = ("none", "speed", "size")
CUBINS = ("sm_80", "sm_90", "sm_90a", "sm_120f")


@pytest.fixture(scope="module")
def samples(workspace):
    directory = workspace.host_path("work") / "samples"
    directory.mkdir()
    (directory.parent / "s.cu").write_text("__global__ void fill(float *out) { *out = 1; }")
    workspace.run("nvcc", "nvcc", "-ptx", "-arch=sm_80", "s.cu")
    for mode in MODES:
        flags = [*TARGETS, f"--compress-mode={mode}"]
        if mode != "none":
            flags.append("-Xfatbin=-compress-all")
        workspace.run("nvcc", "nvcc", *flags, "-Xcompiler=-fPIC", "-c", "s.cu")
        workspace.run("g++", "g++", "-shared", "s.o", "-o", f"samples/{mode}.so")
    for target in CUBINS:
        workspace.run("ptxas", "ptxas", f"-arch={target}", "s.ptx", "-o", f"samples/{target}.bin")
    workspace.run("nvcc", "nvcc", "-fatbin", "-arch=sm_89", "s.ptx", "-o", "samples/loose.fatbin")
    return directory


@pytest.fixture(scope="module")
def report(samples, wheel, tmp_path_factory):
    packed = repack(
        wheel, tmp_path_factory.mktemp("samples"), lambda tree: shutil.copytree(samples, tree / "s")
    )
    printed = in_process("inspect", packed, "--json").json
    return printed | {"by_path": {binary["path"]: binary for binary in printed["binaries"]}}


@pytest.mark.parametrize("name", [*(f"{mode}.so" for mode in MODES), "loose.fatbin"])
def test_targets_and_ptx_versions_are_cuobjdumps(report, samples, workspace, name):
    listing = subprocess.check_output(
        [workspace.host_path("cuda") / "bin/cuobjdump", samples / name], text=True
    )
    entries = re.findall(
        r"Fatbin (\w+) code:\n=+\narch = sm_(\w+)\ncode version = \[(\d+),(\d+)\]", listing
    )
    binary = report["by_path"][f"s/{name}"]
    assert binary["cubin"]
    assert set(binary["cubin"]) == {f"sm_{arch}" for kind, arch, *_ in entries if kind == "elf"}
    assert binary["ptx_versions"] == {
        f"compute_{arch}": f"{major}.{minor}"
        for kind, arch, major, minor in entries
        if kind == "ptx"
    }


def test_a_windows_library_has_the_targets_of_its_fatbin(report, samples, wheel, tmp_path):
    """binutils links the DLL, and cuts the section's name as Microsoft's linker does."""
    section = "--rename-section=.data=.nv_fatbin,alloc,load,readonly,data,contents"
    for command in (
        [
            "objcopy",
            "-Ibinary",
            "-Ope-x86-64",
            "-Bi386:x86-64",
            section,
            samples / "loose.fatbin",
            "k.obj",
        ],
        ["ld", "-mi386pep", "--dll", "--disable-long-section-names", "k.obj", "-o", "k.pyd"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    content = (tmp_path / "k.pyd").read_bytes()

    def inspect_with(name, content):
        packed = repack(wheel, tmp_path, lambda tree: (tree / "k.pyd").write_bytes(content), name)
        return in_process("inspect", packed, "--json")

    found = inspect_with("whole.whl", content).json["binaries"][-1]
    assert found == report["by_path"]["s/loose.fatbin"] | {"path": "k.pyd"}
    for size in (10, 200, len(content) // 2):
        assert "k.pyd: the PE file is" in inspect_with(f"{size}.whl", content[:size]).stderr


def test_a_loose_cubin_is_known_by_its_content(report):
    assert [report["by_path"][f"s/{target}.bin"]["cubin"] for target in CUBINS] == [
        [t] for t in CUBINS
    ]


def test_compression_does_not_hide_the_kernels(samples):
    found = [kernel_digests(io.BytesIO((samples / f"{mode}.so").read_bytes())) for mode in MODES]
    assert set(found[0]) == {(target, "_Z4fillPf") for target in ("sm_86", "sm_90a", "sm_100f")}
    assert found[1] == found[0]
    assert found[2] == found[0]


def test_each_gpu_has_its_route(report):
    route_of = itemgetter("route", "target", "driver")
    routes = {gpu["gpu"]: route_of(gpu["binaries"]["s/size.so"]) for gpu in report["gpus"]}
    assert routes["7.5"] == ("none", None, None)
    assert routes["8.0"] == ("ptx", "compute_80", 610)
    assert routes["12.0"] == ("ptx", "compute_80", 610)
    assert routes["8.9"] == ("compatible", "sm_86", None)
    assert routes["9.0"] == ("native", "sm_90a", None)
    assert routes["10.3"] == ("compatible", "sm_100f", None)


def test_what_a_library_needs_is_readelfs(report, wheel, workspace, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    (path,) = tmp_path.glob("tiny_ext/_C*.so")
    listing = subprocess.check_output(
        [workspace.host_path("tools") / "bin/readelf", "-dV", path], text=True
    )
    binary = report["by_path"][f"tiny_ext/{path.name}"]
    assert "libc10.so" in binary["needed"]
    assert binary["needed"] == re.findall(r"NEEDED.*\[(.*)\]", listing)
    for key, family in (("glibc", "GLIBC"), ("libstdcxx", "GLIBCXX")):
        versions = re.findall(rf"Name: {family}_([\d.]+)", listing)
        assert binary[key] == max(versions, key=Version, default=None)
    assert binary["string_abi"] == "cxx11"


def test_the_table_for_people(wheel):
    table = cuwheels("inspect", wheel).stdout
    assert re.search(r"8\.6 .* compatible \(sm_80\)", table)
    assert re.search(r"9\.0 .* not served", table)


def changed_library(change):
    def damage(wheel, directory):
        def rewrite(tree):
            (path,) = tree.glob("tiny_ext/_C*.so")
            path.write_bytes(change(path.read_bytes()))

        return repack(wheel, directory, rewrite)

    return damage


def changed_archive(change):
    def damage(wheel, directory):
        (directory / wheel.name).write_bytes(change(wheel.read_bytes()))
        return directory / wheel.name

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (changed_archive(lambda data: data[:-100]), "is cut short"),
        (changed_archive(lambda data: data[:500] + bytes(100) + data[600:]), "is corrupt"),
        (changed_library(lambda data: data[:9000]), ".so: the ELF file is"),
        (
            changed_library(lambda data: data.replace(b"\x50\xed\x55\xba", b"oops")),
            "no fatbin header",
        ),
        (lambda wheel, directory: directory / "absent.whl", "No such file"),
    ],
)
def test_damage_gets_a_clear_error(wheel, tmp_path, damage, message):
    result = in_process("inspect", damage(wheel, tmp_path))
    assert result.code == 2, result.stderr
    assert message in result.stderr


def test_a_damaged_elf_file_is_read_or_refused(samples):
    whole = (samples / "size.so").read_bytes()
    chance = random.Random(0)
    refused = 0
    headers = [*range(4, 1500), *range(len(whole) - 2000, len(whole))]
    for _ in range(200):
        damaged = bytearray(whole)
        for position in chance.sample(headers, 8):
            damaged[position] = chance.randrange(256)
        refused += 1
        with suppress(Malformed):
            read_binary(io.BytesIO(damaged), "size.so")
            refused -= 1
    assert 0 < refused < 200

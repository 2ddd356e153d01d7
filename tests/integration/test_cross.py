"""Wheels for Arm, built by this machine's compilers and loaded under QEMU."""

import json
from pathlib import Path

import pytest
from support.projects import NO_PIN
from support.scripted import scripted
from support.tiny import Tiny
from support.wheels import repack

from cuwheels.wheel.archive import open_wheel

FOR_ARM = "--platform", "linux-aarch64"
SMOKE = """
import ctypes, nvidia, pathlib, platform, tiny_ext
ctypes.CDLL(f"{nvidia.__path__[0]}/cu13/lib/libcudart.so.13")
library = ctypes.CDLL(pathlib.Path(tiny_ext.__file__).with_name("_C.so"))
assert library.widened() == {"aarch64": 255, "x86_64": -1}[platform.machine()]
"""
FILES = {
    "plain.cu": "__global__ void twice(float *data) { data[threadIdx.x] *= 2; }\n",
    "text.cu": "__global__ void widen(const char *from, int *to) { *to = *from; }\n",
    # With gcc 14, the `noexcept` needs a function that manylinux's libstdc++ lacks.
    "host.cpp": """
        #include <string>
        extern "C" int widened() noexcept { return std::string(100, '\\xff').append("a").at(0); }
    """,
}
SCRIPT = """
for name in plain text; do
    nvcc -gencode=arch=compute_90,code=sm_90 -Xcompiler -fPIC -c $name.cu -o $name.o
done
g++ -fPIC -c host.cpp -o host.o
g++ -shared plain.o text.o host.o -L"$CUDA_HOME/lib64" -lcudart -o tiny_ext/_C.so $LINK_OPTIONS
"""


class Package:
    def __init__(self, directory, link_options=""):
        self.tiny = Tiny.lay_out(directory, NO_PIN, "")
        tables = {"cuda": {}, "build": {"env": {"LINK_OPTIONS": link_options}}}
        tables["wheel"] = {"torch-abi": "none"}
        self.recipe, self.source = scripted(directory, SCRIPT, SMOKE, FILES, **tables)

    def build(self, *options):
        out = self.tiny.directory / "dist"
        return self.tiny.build(out, *self.source, *options, recipe=self.recipe, archs="9.0")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return Package(tmp_path_factory.mktemp("cross"))


@pytest.fixture(scope="module")
def x86_build(package):
    return package.build().build


@pytest.fixture(scope="module")
def arm_build(package, x86_build):
    return package.build(*FOR_ARM).build


def test_the_wheel_is_for_arm_and_says_where_it_was_built(arm_build):
    wheel = Path(arm_build["wheel"])
    assert wheel.name.endswith("-manylinux_2_28_aarch64.whl")
    with open_wheel(wheel) as opened:
        (binary,) = opened.binaries()
        record = opened.build_record()
    assert binary.machine == "EM_AARCH64"
    assert binary.rpath == ()
    assert binary.page_size == 65536
    assert record.platform == "linux-aarch64"
    assert record.build_platform == "linux-x86_64"


def test_only_the_steps_with_equal_inputs_are_shared(arm_build):
    report = json.loads(Path(f"{arm_build['wheel']}.report.json").read_text())
    ran = {(r["tool"], r["source"]) for r in report["runs"] if not r["cached"]}
    assert ("ptxas", "plain.cu") not in ran
    assert {("cicc", "plain.cu"), ("cicc", "text.cu"), ("ptxas", "text.cu")} <= ran


def test_the_same_bytes_come_from_an_empty_cache_elsewhere(arm_build, tmp_path):
    assert Package(tmp_path).build(*FOR_ARM).build["sha256"] == arm_build["sha256"]


def test_a_library_for_small_pages_fails_the_gate(tmp_path):
    result = Package(tmp_path, "-Wl,-z,max-page-size=4096").build(*FOR_ARM)
    assert result.code == 1
    assert "page-size" in result.stdout


def test_a_library_for_this_machine_fails_the_gate(package, x86_build, arm_build, tmp_path):
    def put_in_the_other(tree):
        with open_wheel(Path(x86_build["wheel"])) as other:
            (tree / "tiny_ext/_C.so").write_bytes(other.archive.read("tiny_ext/_C.so"))

    mixed = repack(Path(arm_build["wheel"]), tmp_path, put_in_the_other)
    result = package.tiny.verify(mixed, recipe=package.recipe)
    assert result.code == 1
    assert "is for EM_X86_64" in result.stdout


CMAKE_FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.26)
        project(tiny LANGUAGES CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        add_library(C SHARED plain.cu ${CMAKE_SYSTEM_PROCESSOR}.cpp)
        set_target_properties(C PROPERTIES CUDA_ARCHITECTURES 90-real CUDA_RUNTIME_LIBRARY Shared)
        target_link_libraries(C CUDA::cuda_driver)
    """,
    "plain.cu": FILES["plain.cu"],
    "aarch64.cpp": '#include <cuda.h>\nextern "C" int start() { return cuInit(0); }\n',
}


def test_cmake_builds_for_arm_and_links_a_stub_of_its_driver(tmp_path):
    tiny = Tiny.lay_out(tmp_path, NO_PIN, "")
    script = "cmake -B out -G Ninja; cmake --build out; cp out/libC.so tiny_ext/_C.so"
    smoke = SMOKE.partition("assert")[0] + "assert library.start() == 34  # a stub's answer"
    tables = {"cuda": {"components": ["driver"]}, "build": {"requires": ["cmake", "ninja"]}}
    tables["wheel"] = {"torch-abi": "none"}
    recipe, source = scripted(tmp_path, script, smoke, CMAKE_FILES, **tables)
    result = tiny.build(tmp_path / "dist", *source, *FOR_ARM, recipe=recipe, archs="9.0")
    assert result.build["wheel"].endswith("aarch64.whl")

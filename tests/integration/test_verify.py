"""Each check of `verify`, against a wheel that is really broken in that way."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from support.commands import in_process
from support.projects import SMOKE, write_recipe
from support.trees import replace_in
from support.wheels import RECORD, made_up_wheel, repack

from cuwheels.check.distribution import read_wheel
from cuwheels.check.smoke import run_gpu_check
from cuwheels.envs.runners.runner import HostRunner
from cuwheels.envs.runners.workspace import python_workspace, site_packages
from cuwheels.machine import Gpu
from cuwheels.model.arch import Arch
from cuwheels.wheel.elf import fatbin_entries, parsing, read_binary


@pytest.fixture
def with_library(wheel, workspace, tmp_path):
    """The good wheel, plus one more library compiled from `source`."""

    def build(source, *flags, suffix="cpp"):
        (workspace.host_path("work") / f"extra.{suffix}").write_text(source)
        torch = site_packages(workspace.container_path("python"), "3.12") / "torch"
        compiler = ["nvcc", "-Xcompiler=-fPIC"] if suffix == "cu" else ["g++", "-fPIC"]
        paths = [
            f"-I{torch}/include",
            f"-L{torch}/lib",
            f"-L{workspace.container_path('cuda')}/lib64",
        ]
        workspace.run(
            "g++", *compiler, "-shared", *paths, f"extra.{suffix}", *flags, "-o", "extra.so"
        )
        return repack(
            wheel, tmp_path, lambda t: shutil.copy(workspace.host_path("work") / "extra.so", t)
        )

    return build


def retagged(wheel, directory, old, new):
    def change(tree):
        replace_in(tree, "*.dist-info/WHEEL", old.encode(), new.encode())

    return repack(wheel, directory, change, wheel.name.replace(old, new))


def requiring(wheel, directory, requirement):
    line = f"Requires-Dist: {requirement}".encode()
    old = b"Requires-Dist: torch==2.12.0"
    return repack(wheel, directory, lambda tree: replace_in(tree, "*/METADATA", old, line))


def assert_fails(result, code, words):
    assert result.code == 1, result.stdout
    assert result.json["ok"] is False, result.stdout
    assert result.error_codes == {code}, result.stdout
    assert words in result.stdout


def test_a_good_wheel_passes_and_its_gpu_check_is_not_called_a_pass(tiny, wheel):
    result = tiny.verify(wheel)
    assert result.code == 0
    assert result.json["ok"] is True
    assert [(f["code"], f["severity"]) for f in result.json["findings"]] == [
        ("gpu-check", "unknown")
    ]


def test_without_a_recipe_targets_and_smoke_test_are_unknown(tiny, wheel):
    findings = tiny.run("verify", wheel).json["findings"]
    assert {f["code"] for f in findings if f["severity"] == "unknown"} == {
        "no-kernel-image",
        "smoke-test",
        "gpu-check",
    }


def test_renamed(tiny, wheel, tmp_path):
    renamed = shutil.copy(wheel, tmp_path / wheel.name.replace("torch2.12.0", "torch2.13.0"))
    assert_fails(tiny.verify(renamed), "metadata", "but METADATA tiny-ext 1.0+torch2.12.0")


def test_a_changed_an_added_and_a_missing_file(tiny, wheel, tmp_path):
    with zipfile.ZipFile(wheel) as good, zipfile.ZipFile(tmp_path / wheel.name, "w") as bad:
        for name in good.namelist():
            if name.endswith(".py"):
                bad.writestr(name, good.read(name) + b"\n")
            elif "_plain" not in name:
                bad.writestr(name, good.read(name))
        bad.writestr("added.py", "")
    result = tiny.verify(tmp_path / wheel.name)
    assert_fails(result, "metadata", "__init__.py is not the file that RECORD describes")
    assert "added.py is not in RECORD" in result.stdout
    assert ".so is in RECORD but is missing" in result.stdout


def test_a_target_missing(tiny, wheel, tmp_path):
    stated = {"targets": {"tiny_ext/_C*": "8.0 9.0", "tiny_ext/_flash*": "8.0"}}
    result = tiny.verify(wheel, recipe=write_recipe(tmp_path, tiny.pin, wheel=stated))
    assert_fails(result, "no-kernel-image", "lacks sm_90")
    assert "no binary that matches tiny_ext/_flash*" in result.stdout


def test_a_surplus_target_unless_the_recipe_expects_it(tiny, with_library, tmp_path):
    broken = with_library("__global__ void k(int *p) { *p = 1; }", "-arch=sm_80", suffix="cu")
    assert_fails(tiny.verify(broken), "arch-list", "extra.so holds compute_80")
    recipe = write_recipe(tmp_path, tiny.pin, wheel={"targets": {"extra.so": "8.0+PTX"}})
    assert tiny.verify(broken, recipe=recipe).code == 0


def test_a_real_wheel_built_against_another_torch(tiny, tmp_path):
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    platform = ["--python-version=3.12", "--platform=manylinux_2_28_x86_64"]
    subprocess.run([*pip, *platform, "--dest", tmp_path, "torchvision==0.23.0"], check=True)
    result = tiny.verify(next(tmp_path.glob("*.whl")))
    assert {"torch-abi", "replaces-torch"} <= result.error_codes
    assert "undefined symbol c10::" in result.stdout


def test_the_old_string_abi(tiny, with_library):
    source = (
        "#include <c10/core/Device.h>\nint f(std::string &s) { return c10::Device(s).index(); }"
    )
    broken = with_library(source, "-D_GLIBCXX_USE_CXX11_ABI=0", "-lc10")
    assert_fails(tiny.verify(broken), "cxx11-abi", "c10::Device::Device(std::string const&)")


def test_a_function_of_the_toolkit_that_torchs_older_runtime_lacks(tiny, with_library, workspace):
    def exports(directory):
        with (directory / "libcudart.so.13").open("rb") as file:
            return read_binary(file, "").exports.keys()

    torchs = site_packages(workspace.host_path("python"), "3.12") / "nvidia/cu13/lib"
    newer = min(exports(workspace.host_path("cuda") / "lib") - exports(torchs))
    broken = with_library(f'extern "C" int {newer}(); int f() {{ return {newer}(); }}', "-lcudart")
    assert_fails(tiny.verify(broken), "cuda-runtime", f"undefined symbol {newer}")


def test_a_library_that_users_will_not_have(tiny, with_library):
    broken = with_library("int f() { return 0; }", "-Wl,--no-as-needed", "-lzstd")
    assert_fails(tiny.verify(broken), "unresolved", "needs libzstd.so.1")


def test_a_symbol_that_nothing_defines(tiny, with_library):
    broken = with_library("int forgotten(int); int f() { return forgotten(1); }")
    assert_fails(tiny.verify(broken), "unresolved", "undefined symbol forgotten(int)")


def test_the_drivers_symbols_resolve_without_a_driver(tiny, with_library, workspace):
    (workspace.host_path("work") / "driver.c").write_text("int cuInit(int flags) { return 0; }")
    workspace.run(
        "gcc", "gcc", "-shared", "driver.c", "-Wl,-soname=libcuda.so.1", "-o", "libcuda.so"
    )
    good = with_library(
        'extern "C" int cuInit(int); int f() { return cuInit(0); }', "-L.", "-lcuda"
    )
    assert tiny.verify(good).code == 0


def test_too_new_a_libstdcxx(tiny, with_library):
    broken = with_library("#include <iostream>\nvoid f() { std::cout << 1; }")
    assert_fails(tiny.verify(broken), "libstdcxx", "GLIBCXX_3.4.32")


def test_too_new_a_glibc(tiny, with_library, tmp_path):
    uses_2_25 = with_library(
        "#include <sys/random.h>\nlong f(void *b) { return getrandom(b, 1, 0); }"
    )
    result = tiny.verify(retagged(uses_2_25, tmp_path, "manylinux_2_28", "manylinux_2_24"))
    assert_fails(result, "glibc", "needs GLIBC_2.25, which manylinux_2_24_x86_64 does not allow")


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        ("cp310-abi3", "uses PyFrame_GetLasti, outside the stable ABI"),
        ("py3-none", "never calls Python"),
        ("cp313-cp313", "cannot be installed on Python 3.12"),
    ],
)
def test_an_untrue_python_tag(tiny, with_library, tmp_path, tag, words):
    source = 'extern "C" int PyFrame_GetLasti(void *); int f() { return PyFrame_GetLasti(0); }'
    result = tiny.verify(retagged(with_library(source), tmp_path, "cp312-cp312", tag))
    assert_fails(result, "python-tag", words)
    assert "can only be imported by cp312" in result.stdout


def test_paths_of_the_builders_machine(tiny, with_library):
    source = 'const char *file = "/home/ann/.cache/cuwheels/v1/work/tiny-ext-host/src/a.cpp";'
    result = tiny.verify(with_library(source, "-Wl,-rpath,/home/ann/lib"))
    assert_fails(result, "path-leak", "looks for libraries in /home/ann/lib")
    assert "holds a path of the builder's machine" in result.stdout


def test_a_package_that_imports_without_its_ops(tiny, wheel, tmp_path):
    broken = repack(wheel, tmp_path, lambda tree: (tree / "tiny_ext/__init__.py").write_text(""))
    assert_fails(tiny.verify(broken), "smoke-test", "has no attribute 'device_name'")


@pytest.mark.parametrize(
    ("requirement", "code"),
    [("triton==3.6.0", "replaces-torch"), ("torchvision==0.23.0", "version-conflict")],
)
def test_a_requirement_that_would_displace_torch(tiny, wheel, tmp_path, requirement, code):
    assert_fails(tiny.verify(requiring(wheel, tmp_path, requirement)), code, requirement)


def test_a_dependency_that_needs_a_later_glibc_is_only_a_warning(tiny, wheel, tmp_path):
    result = tiny.verify(requiring(wheel, tmp_path, "llguidance==1.7.6"))
    first = result.json["findings"][0]
    assert result.code == 0
    assert first["code"] == "glibc"
    assert first["severity"] == "warning"


def twin(tiny, wheel, directory, requirement, code):
    """The same wheel as a second package, `twin`, that runs `code` on import; and its recipe."""

    def change(tree):
        replace_in(tree, "*/METADATA", b"Name: tiny-ext", b"Name: twin")
        replace_in(tree, "*/METADATA", b"torch==2.12.0", requirement.encode())
        for path in list(tree.iterdir()):
            path.rename(tree / path.name.replace("tiny_ext", "twin"))
        (tree / "twin/__init__.py").write_text(code)

    recipe = write_recipe(directory, tiny.pin, name="twin", check={"smoke": "import twin"})
    return (
        repack(wheel, directory, change, wheel.name.replace("tiny_ext", "twin")),
        "--recipe",
        recipe,
    )


def test_wheels_that_go_together(tiny, wheel, tmp_path):
    assert tiny.verify(wheel, *twin(tiny, wheel, tmp_path, "tiny-ext==1.0", "")).code == 0


def test_wheels_whose_requirements_conflict(tiny, wheel, tmp_path):
    result = tiny.verify(wheel, *twin(tiny, wheel, tmp_path, "tiny-ext>=2", ""))
    assert_fails(result, "version-conflict", "twin requires tiny-ext>=2")


def test_wheels_that_work_only_apart(tiny, wheel, tmp_path):
    jealous = "import sys; assert 'tiny_ext' not in sys.modules"
    result = tiny.verify(wheel, *twin(tiny, wheel, tmp_path, "torch", jealous))
    assert_fails(result, "version-conflict", "work alone, but not in one process")


@pytest.mark.parametrize(
    ("script", "gpus", "outcome"),
    [
        ("assert 1 == 2", [], [("gpu-check", "unknown")]),
        ("assert 1 == 2", [Arch(9, 0)], [("gpu-check", "unknown")]),
        ("raise SystemExit(77)", [Arch(8, 6)], [("gpu-check", "unknown")]),
        ("assert 1 == 2", [Arch(8, 6)], [("gpu-check", "error")]),
        (
            "raise RuntimeError('no kernel image is available')",
            [Arch(8, 6)],
            [("no-kernel-image", "error")],
        ),
        ("pass", [Arch(8, 6)], [("gpu-check", "unknown")]),
        ("import os, tiny_ext; os._exit(0)", [Arch(8, 6)], [("gpu-check", "unknown")]),
        ("import tiny_ext", [Arch(8, 6)], []),
    ],
)
def test_a_gpu_check_passes_only_by_running(
    tiny, wheel, workspace, tmp_path, script, gpus, outcome
):
    (tmp_path / "gpu.py").write_text(script)
    plan = tiny.plan(write_recipe(tmp_path, tiny.pin, check={"smoke": SMOKE, "gpu": "gpu.py"}))
    clean = python_workspace(
        workspace.runner, tmp_path / "work", workspace.host_path("python"), tmp_path / "log"
    )
    shutil.unpack_archive(wheel, tmp_path / "work/installed", "zip")
    clean = clean.with_env({"PYTHONPATH": str(clean.container_path("work") / "installed")})
    gpu = Gpu(str(gpus[0]), "0") if gpus else None
    findings = run_gpu_check(read_wheel(wheel, plan), clean, gpu)
    assert [(finding.code, finding.severity) for finding in findings] == outcome


def test_no_manylinux_tag(tiny, wheel, tmp_path):
    broken = retagged(wheel, tmp_path, "manylinux_2_28", "linux")
    assert_fails(tiny.verify(broken), "glibc", "is tagged linux_x86_64")


def test_another_processor(tiny, wheel, tmp_path):
    def as_aarch64(tree):
        (path,) = tree.glob("tiny_ext/_plain*")
        path.write_bytes(path.read_bytes()[:18] + b"\xb7" + path.read_bytes()[19:])

    assert_fails(tiny.verify(repack(wheel, tmp_path, as_aarch64)), "python-tag", "EM_AARCH64")


def test_a_symbol_that_the_policy_bans(tiny, with_library, workspace):
    (workspace.host_path("work") / "z.c").write_text("int inflate_fast(void) { return 0; }")
    workspace.run("gcc", "gcc", "-shared", "z.c", "-Wl,-soname=libz.so.1", "-o", "private_z.so")
    source = 'extern "C" int inflate_fast(); int f() { return inflate_fast(); }'
    result = tiny.verify(with_library(source, "private_z.so"))
    assert "glibc" in result.error_codes
    assert "uses inflate_fast" in result.stdout


def test_one_package_twice(tiny, wheel):
    assert_fails(tiny.verify(wheel, wheel), "version-conflict", "Two of the wheels are tiny-ext")


KERNEL = "__global__ void k(float *p) { *p = 1; }"
SM80 = "-gencode=arch=compute_80,code=sm_80"


@pytest.fixture
def two_files(with_library, workspace):
    """A library with one CUDA file for the planned 8.0, and one only for 9.0."""
    (workspace.host_path("work") / "other.cu").write_text(KERNEL.replace(" k(", " other("))
    sm90 = SM80.replace("80", "90")
    workspace.run("nvcc", "nvcc", "-Xcompiler=-fPIC", sm90, "-c", "other.cu")
    return with_library(KERNEL, SM80, "other.o", "-cudart=shared", suffix="cu")


def test_every_cuda_file_needs_every_target(tiny, two_files):
    assert "extra.so lacks sm_80 in 1 of its 2 CUDA files" in tiny.verify(two_files).stdout


def test_a_gpu_that_only_some_files_serve_is_served_in_part(two_files, tmp_path):
    assert "native, in part: extra.so" in in_process("inspect", two_files).stdout
    (tmp_path / "dist").mkdir()
    shutil.copy(two_files, tmp_path / "dist")
    in_process("index", tmp_path / "dist", "--out", tmp_path / "site")
    assert "yes, in part" in (tmp_path / "site/README.md").read_text()


def test_damaged_device_code_and_files_that_are_no_binaries(tiny, wheel, tmp_path):
    def damage(tree):
        (path,) = tree.glob("tiny_ext/_C*")
        with path.open("r+b") as file:
            with parsing(file) as elf:
                entry = list(fatbin_entries(elf))[-1]
            file.seek(entry.offset)
            file.write(b"\xff" * 16)
        (tree / "lib.so.1").write_text("<html>")
        (tree / "k.cubin").touch()
        (tree / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")

    findings = tiny.verify(repack(wheel, tmp_path, damage)).json["findings"]
    assert [f["code"] for f in findings if f["severity"] == "error"] == [
        "contents",
        *["damaged"] * 3,
    ]


def test_a_wheel_that_bundles_ptxas_must_hold_the_real_one(tiny, wheel, workspace, tmp_path):
    cuda = workspace.host_path("cuda")
    broken = repack(wheel, tmp_path, lambda tree: shutil.copy(cuda / "bin/ptxas", tree))
    assert_fails(tiny.verify(broken), "contents", "$CUDA_HOME/bin/real/ptxas")

    real = cuda / "bin/real/ptxas"
    mended = repack(wheel, tmp_path / "mended", lambda tree: shutil.copy(real, tree))
    assert tiny.verify(mended).code == 0


@pytest.mark.parametrize(
    ("abi", "words"), [("stable", "outside torch's stable ABI"), ("none", "links torch")]
)
def test_an_untrue_claim_about_torchs_abi(tiny, wheel, tmp_path, abi, words):
    recipe = write_recipe(tmp_path, tiny.pin, wheel={"torch-abi": abi})
    assert_fails(tiny.verify(wheel, recipe=recipe), "torch-abi", words)


def test_a_library_that_declares_a_newer_processor(tiny, with_library):
    broken = with_library("int f() { return 0; }", "-march=x86-64-v3", "-mneeded")
    assert_fails(tiny.verify(broken), "cpu-features", "needs x86-64-v3")


def test_a_smoke_test_that_hangs_is_stopped(tiny, wheel, tmp_path):
    recipe = write_recipe(tmp_path, tiny.pin, check={"smoke": "while True: pass", "seconds": 1})
    assert_fails(tiny.verify(wheel, recipe=recipe), "smoke-test", "stopped after 1 s")


def test_a_wheel_that_was_never_imported_is_published_only_on_request(tiny, wheel, tmp_path):
    smoke = "raise ImportError('libcuda.so.1: cannot open shared object file')"
    recipe = write_recipe(tmp_path, tiny.pin, check={"smoke": smoke})
    publish = "publish", wheel.parent, "--to", tmp_path / "to", "--recipe", recipe
    assert "tiny-ext was never imported" in tiny.run(*publish, "--allow-partial").stderr
    assert tiny.run(*publish, "--allow-partial", "--allow-untested").code == 0


def test_zstd_raises_the_driver_that_cuda_12_needs(workspace, tmp_path):
    (workspace.host_path("work") / "z.cu").write_text(KERNEL)
    flags = "-Xfatbin=-compress-all", "--compress-mode=size"
    workspace.run("nvcc", "nvcc", "-fatbin", SM80, *flags, "z.cu")
    wheel = made_up_wheel(tmp_path / "dist", "z", "1", RECORD, cuda="12.9")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.write(workspace.host_path("work") / "z.fatbin", "z.fatbin")
    in_process("index", wheel.parent, "--out", tmp_path / "site")
    assert "needs NVIDIA driver 550" in (tmp_path / "site/README.md").read_text()
    doctor = "doctor", wheel, "--env", sys.executable, "--gpu=8.0", "--json"
    assert in_process(*doctor, "--driver=535.1").error_codes == {"driver-too-old"}
    assert in_process(*doctor, "--driver=550.1").error_codes == set()


@pytest.mark.parametrize(("runner", "is_run"), [("auto", False), ("host", True)])
def test_with_no_isolation_a_wheels_code_runs_only_on_request(
    tiny, wheel, tmp_path, monkeypatch, runner, is_run
):
    monkeypatch.setattr("cuwheels.check.verify.start_runner", lambda *_: HostRunner())
    trace = tmp_path / "imported"
    recipe = tiny.recipe_with(tmp_path, check={"smoke": f"open({str(trace)!r}, 'w')"})
    result = tiny.run("verify", wheel, "--recipe", recipe, "--runner", runner)
    checks = {check["name"]: check["status"] for check in result.json["checks"]}
    assert checks["smoke test"] == ("passed" if is_run else "unknown")
    assert trace.exists() == is_run

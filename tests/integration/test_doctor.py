"""`doctor` and `install`, beside the real torch."""

import shutil
import subprocess

import pytest
from support.commands import in_process
from support.environments import doctor, said
from support.http import serving
from support.trees import replace_in, write_files
from support.wheels import RECORD, made_up_wheel, repack

from cuwheels import machine
from cuwheels.envs.toolchain import Installer
from cuwheels.fetch import pypi

A100 = "--gpu", "8.0", "--driver", "580.95.05"


@pytest.fixture
def venv(tiny, tmp_path):
    """An empty environment over the stack's torch."""
    prefix = Installer(tiny.ctx, lambda role, host: host).python(tiny.locks().base)
    options = "--system-site-packages", "--without-pip"
    subprocess.run([prefix / "bin/python", "-m", "venv", *options, tmp_path / "venv"], check=True)
    return tmp_path / "venv"


def packages_of(venv):
    return venv / "lib/python3.12/site-packages"


def changed(wheel, tmp_path, name, pattern, old, new):
    """The wheel as another package, with one change."""

    def change(tree):
        replace_in(tree, pattern, old, new)
        replace_in(tree, "*.dist-info/METADATA", b"Name: tiny-ext", f"Name: {name}".encode())
        for directory in tree.glob("tiny_ext*"):
            directory.rename(tree / directory.name.replace("tiny_ext", name))

    return repack(wheel, tmp_path, change, wheel.name.replace("tiny_ext", name))


def test_a_healthy_environment_has_no_finding(tiny, venv, wheel):
    pypi.install_files([wheel], venv / "bin/python", packages_of(venv), tiny.ctx)
    report = doctor(venv, *A100).json
    assert report["ok"] is True
    assert report["findings"] == []
    assert report["packages"] == [
        {"name": "tiny-ext", "version": "1.0+torch2.12.0.cu133.sm80", "loads": "yes", "runs": "yes"}
    ]
    facts = report["environment"]
    assert facts["torch"] == "2.12.0+cu130"
    assert facts["torch_abi"] == "cxx11"
    assert "sm_120" in facts["torch_archs"]
    assert facts["libstdcxx"].startswith("GLIBCXX_3.4.")


def test_each_broken_package_is_named_and_none_takes_the_doctor_down(tiny, venv, wheel, tmp_path):
    library = "*/_C*.so"
    init = "tiny_ext/__init__.py"
    conflict = b"raise ImportError('Requires Flash-Attention version 9')\nimport"
    cases = {
        "abi": (library, b"6Device3strB5cxx11", b"6Device3stXB5cxx11"),
        "runtime": (library, b"libcudart.so.13", b"libcudart.so.11"),
        "system": (library, b"GLIBC_2.2.5", b"GLIBC_2.9.9"),
        "crash": (init, b"import torch", b"import os; os.abort()"),
        "conflict": (init, b"import torch", conflict + b" torch"),
    }
    wheels = [changed(wheel, tmp_path, name, *change) for name, change in cases.items()]
    before = doctor(venv, *wheels, *A100)
    assert before.error_codes == {"torch-abi", "cuda-runtime", "glibc"}  # and nothing was run

    pypi.install_files([wheel, *wheels], venv / "bin/python", packages_of(venv), tiny.ctx)
    write_files(
        packages_of(venv), {"torch-2.1.0.dist-info/METADATA": "Name: torch\nVersion: 2.1.0"}
    )
    result = doctor(venv, *A100)
    loads = {package["name"]: package["loads"] for package in result.json["packages"]}
    assert result.code == 1
    assert loads == dict.fromkeys(cases, "no") | {"tiny-ext": "yes"}
    assert {package["name"]: package["runs"] for package in result.json["packages"]} == loads
    assert "abi/_C.cpython-312-x86_64-linux-gnu.so: undefined symbol c10::Device::stX" in said(
        result, "torch-abi"
    )
    assert (
        f"cuwheels build /path/to/source/of/abi --env {venv}/bin/python --archs 8.0 --install"
        in said(result, "torch-abi")
    )
    assert "installed more than once: 2.1.0 in" in said(result, "torch-abi")
    assert "crash cannot be imported: it crashed Python (Aborted)" in said(result, "import")
    assert "conflict cannot be imported: ImportError: Requires" in said(result, "version-conflict")


def test_a_missing_library_is_a_warning_only_where_it_is_optional(venv, wheel, tmp_path):
    def needing(library, name):
        needs = changed(wheel, tmp_path, name, "*/_C*.so", b"libcudart.so.13", library)
        return doctor(venv, needs, *A100)

    optional = needing(b"libnccl.so.9999", "cupy_cuda13x")
    assert optional.code == 0
    assert "The package works without it" in said(optional, "cuda-runtime")
    assert needing(b"libnccl.so.9999", "other").error_codes == {"cuda-runtime"}
    assert needing(b"libcudart.so.11", "cupy_cuda12x").error_codes == {"cuda-runtime"}


def test_another_machines_gpus_and_driver(venv, wheel):
    result = doctor(venv, wheel, "--gpu", "7.0 12.1 14.0", "--driver", "570.26")
    assert result.error_codes == {"no-kernel-image", "driver-too-old", "triton-ptxas"}
    assert "torch 2.12.0+cu130 has no code for 7.0" in said(result, "no-kernel-image")
    assert "tiny-ext: no code for 12.1 in tiny_ext/_C.cpython" in said(result, "no-kernel-image")


def runs(result):
    (package,) = result.json["packages"]
    return package["runs"]


def with_fatbins(workspace, tmp_path, name, version, targets):
    """A wheel with a fatbin for each list of nvcc's flags, by its file name."""
    work = workspace.host_path("work")
    (work / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    for file, flags in targets.items():
        workspace.run("nvcc", "nvcc", "-fatbin", *flags, "k.cu", "-o", file)
    plain = made_up_wheel(tmp_path / "plain", name, version, None)
    return repack(plain, tmp_path, lambda tree: [shutil.copy(work / f, tree) for f in targets])


def test_what_could_not_be_judged_is_not_said_to_run(tiny, venv, wheel, tmp_path):
    assert runs(doctor(venv, wheel, *A100)) == "yes"
    assert runs(doctor(venv, wheel, "--gpu", "8.0")) == "unknown"
    warning = b"import warnings; warnings.warn('CUDA kernels are disabled')\nimport torch"
    quiet = changed(wheel, tmp_path, "tiny_ext", "tiny_ext/__init__.py", b"import torch", warning)
    pypi.install_files([quiet], venv / "bin/python", packages_of(venv), tiny.ctx)
    result = doctor(venv, *A100)
    assert runs(result) == "unknown"
    assert "CUDA kernels are disabled" in said(result, "import")


def test_older_ptx_does_not_stand_in_for_hoppers_own_kernels(venv, workspace, tmp_path):
    flags = ["-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_80,code=compute_80"]
    wheel = with_fatbins(workspace, tmp_path, "a", "1", {"kernels": flags})
    assert runs(doctor(venv, wheel, "--gpu=9.0", "--driver=610")) == "yes"
    assert runs(doctor(venv, wheel, "--gpu=8.6", "--driver=610")) == "yes"
    assert runs(doctor(venv, wheel, "--gpu=12.0", "--driver=610")) == "in part"


def test_a_package_is_judged_by_its_library_for_torchs_cuda(venv, workspace, tmp_path, monkeypatch):
    libraries = {"lib_cuda128.so": ["-arch=sm_90"], "lib_cuda131.so": ["-arch=sm_80"]}
    exact, nearest = (
        with_fatbins(workspace, tmp_path, "bitsandbytes", version, libraries)
        for version in ("0.49.2", "0.50.0")
    )
    result = doctor(venv, exact, *A100)
    assert runs(result) == "no"
    assert "no library for CUDA 13.0" in said(result, "version-conflict")
    assert "BNB_CUDA_VERSION=131" in said(result, "version-conflict")
    assert runs(doctor(venv, nearest, *A100)) == "yes"
    monkeypatch.setenv("BNB_CUDA_VERSION", "131")
    assert runs(doctor(venv, exact, *A100)) == "yes"


def test_a_triton_that_is_not_torchs(venv):
    metadata = "Name: triton\nVersion: 3.5.0"
    write_files(packages_of(venv), {"triton-3.5.0.dist-info/METADATA": metadata})
    result = doctor(venv, *A100)
    assert result.error_codes == {"version-conflict"}
    assert 'pip install "triton==3.7.0"' in said(result, "version-conflict")


def test_a_publishers_manylinux_name_is_no_renaming(venv, tmp_path):
    wheel = made_up_wheel(tmp_path, "a", "1", None, "cp38-abi3-linux_x86_64")
    wheel = wheel.rename(tmp_path / "a-1-cp38-abi3-manylinux1_x86_64.whl")
    assert doctor(venv, wheel, *A100).json["findings"] == []
    wheel = wheel.rename(tmp_path / "a-2-cp38-abi3-manylinux1_x86_64.whl")
    assert doctor(venv, wheel, *A100).error_codes == {"metadata"}


def test_ptx_needs_the_toolkits_own_driver(venv, workspace, tmp_path):
    (workspace.host_path("work") / "ptx.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    workspace.run("nvcc", "nvcc", "-fatbin", "-gencode=arch=compute_80,code=compute_80", "ptx.cu")
    plain = made_up_wheel(tmp_path / "plain", "a", "1", None)
    wheel = repack(
        plain,
        tmp_path,
        lambda tree: shutil.copy(workspace.host_path("work") / "ptx.fatbin", tree / "data"),
    )
    result = doctor(venv, wheel, *A100)
    assert "only by PTX in data, which needs driver 610" in said(result, "ptx-too-new")
    assert result.code == 1
    assert doctor(venv, wheel, "--gpu=12.0", "--driver=610").code == 0


def test_what_an_installer_would_refuse_or_replace(venv, tmp_path):
    wheels = [
        made_up_wheel(tmp_path, "a", "1", None, "cp310-cp310-manylinux_2_28_x86_64"),
        made_up_wheel(tmp_path, "b", "1", None, "py3-none-manylinux_2_99_x86_64"),
        made_up_wheel(tmp_path, "c", "1", None, requires=["torch==2.8.0", "a>1"]),
        made_up_wheel(tmp_path, "d", "1", None).rename(tmp_path / "d-1+cu133-py3-none-any.whl"),
    ]
    result = doctor(venv, *wheels)
    assert result.error_codes == {
        "python-tag",
        "glibc",
        "replaces-torch",
        "version-conflict",
        "metadata",
    }
    unknown = {f["code"] for f in result.json["findings"] if f["severity"] == "unknown"}
    assert unknown == (set() if machine.gpu_capabilities() else {"not-checked"})


@pytest.fixture
def dist(wheel, tmp_path):
    """The real wheel for 8.0, among newer ones that must not be taken."""
    dist = shutil.copytree(wheel.parent, tmp_path / "dist" / wheel.parent.name).parent
    tag = "cp312-cp312-manylinux_2_28_x86_64"
    other = {"stack": "torch2.14.1-cu133", "requires": ["torch==2.14.1"]}
    made_up_wheel(dist / other["stack"], "tiny_ext", "3+torch2.14.1.cu133", RECORD, tag, **other)
    for version, tags in {
        "2+torch2.12.0.cu133.lite": tag,
        "2+torch2.12.0.cu133": tag.replace("312", "313"),
    }.items():
        made_up_wheel(dist / wheel.parent.name, "tiny_ext", version, RECORD, tags)
    return dist


def install(venv, index, *options):
    return in_process("install", "Tiny_Ext", "--index", index, "--env", venv, "--json", *options)


@pytest.mark.parametrize("kind", ["directory", "site with pip", "plain index"])
def test_install_takes_the_wheel_that_fits(venv, dist, wheel, tmp_path, kind):
    in_process("index", dist, "--out", tmp_path / "site")
    if "pip" in kind:
        subprocess.run([venv / "bin/python", "-m", "ensurepip"], check=True)
    with serving(tmp_path / "site") as url:
        index = {"directory": dist, "plain index": f"{url}/{wheel.parent.name}-sm80/simple"}.get(
            kind, url
        )
        assert install(venv, index, *A100).json["installed"] == [wheel.name]
    (installer,) = packages_of(venv).glob("tiny_ext-1.0+*/INSTALLER")
    assert installer.read_text().strip() == ("pip" if "pip" in kind else "uv")
    assert not list(packages_of(venv).glob("torch*"))
    subprocess.run([venv / "bin/python", "-c", "import tiny_ext"], check=True)


def test_install_says_why_none_fits_and_checks_the_hash(venv, dist, wheel, tmp_path):
    in_process("index", dist, "--out", tmp_path / "site")
    error = install(venv, tmp_path / "site", "--gpu", "9.0").json["error"]
    for reason in ("no code for 9.0", "lite variant", "not Python"):
        assert reason in error["message"]
    assert error["fix"].endswith(
        f"cuwheels build /path/to/source/of/tiny-ext --env {venv}/bin/python --archs 9.0 --install"
    )
    next(tmp_path.glob(f"site/*/wheels/{wheel.name}")).write_bytes(b"other")
    assert "but its index says" in install(venv, tmp_path / "site", *A100).stderr
    assert not list(packages_of(venv).glob("tiny*"))


@pytest.mark.parametrize("kind", ["site", "plain index"])
def test_install_gives_the_reason_for_a_yank_and_advises_no_rebuild(
    venv, dist, wheel, tmp_path, kind
):
    yank = "--yank", wheel.name, "--reason", "Wrong sums."
    in_process("index", dist, "--out", tmp_path / "site", *yank)
    with serving(tmp_path / "site") as url:
        index = url if kind == "site" else f"{url}/{wheel.parent.name}-sm80/simple"
        error = install(venv, index, *A100).json["error"]
    assert error["message"] == f"{wheel.name} was withdrawn: Wrong sums."
    assert "another version" in error["fix"]


@pytest.mark.parametrize(
    ("other", "taken"), [("dev.9.g1234567", ""), ("gfedcba9", ""), ("12.g1234567", "12.g1234567.")]
)
def test_install_puts_commits_and_releases_in_pips_order(venv, tmp_path, other, taken):
    for label in (f"{other}.", ""):
        made_up_wheel(tmp_path / "dist", "tiny_ext", f"1.0+{label}torch2.12.0.cu133.sm80", None)
    (installed,) = install(venv, tmp_path / "dist", *A100).json["installed"]
    assert f"-1.0+{taken}torch2.12.0." in installed


def test_a_gpu_on_which_a_kernel_is_empty_is_not_served(venv, workspace, tmp_path):
    work = workspace.host_path("work")
    wheel = with_fatbins(workspace, tmp_path, "a", "1", {"fine": ["-arch=sm_90"]})
    (work / "k.cu").write_text("__global__ void gemm_sm90(int *p) {}")
    workspace.run("nvcc", "nvcc", "-fatbin", "-arch=sm_90", "k.cu", "-o", "hopper")
    (tmp_path / "dist").mkdir()
    wheel = repack(wheel, tmp_path / "dist", lambda tree: shutil.copy(work / "hopper", tree))
    result = doctor(venv, wheel, "--gpu=9.0", "--driver=610")
    assert runs(result) == "no"
    assert "gemm_sm90" in said(result, "empty-kernel")
    options = "--index", wheel.parent, "--env", venv, "--gpu=9.0", "--driver=610"
    assert "would compute nothing" in in_process("install", "a", *options).stderr

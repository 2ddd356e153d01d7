"""`explain`, on failures that real tools are made to have."""

import io
import shutil
import subprocess
import sys
from dataclasses import replace

import boto3
import pytest
import requests
import uv
from support import made_up_wheel, write_files

from cuwheels.diagnose.log import explain

LOAD = "python -c 'import ctypes; ctypes.CDLL(\"./user.so\")'"


def needing(symbol, library="libother.so", version=""):
    """A library that needs a symbol of another, which then has none, or no such version."""
    script = f"echo '{version} {{ global: *; }};' > map;"
    make = f"gcc -shared -fPIC -Wl,-soname,{library} -o {library} -x c"
    return (
        f"{script} echo 'int {symbol};' > other.c; {make} other.c -Wl,--version-script=map;"
        f"echo 'extern int {symbol}; int get() {{ return {symbol}; }}' > user.c;"
        f"gcc -shared -fPIC user.c ./{library} -Wl,-rpath,$PWD -o user.so;"
        f"echo 'OTHER {{ global: *; }};' > map; {make} /dev/null -Wl,--version-script=map;"
    )


def with_torch(code):
    return f"python -c 'import torch.utils.cpp_extension as e; {code}'"


CASES = [
    ("torch-abi", needing("_ZN3c104goneEv") + LOAD),
    ("cxx11-abi", needing("_ZN3c104warnERKSs") + LOAD),
    ("glibc", needing("f", version="GLIBC_2.99") + LOAD),
    ("libstdcxx", needing("f", version="GLIBCXX_3.4.99") + LOAD),
    ("cuda-runtime", needing("f", "libcudart.so.11") + "rm libcudart.so.11;" + LOAD),
    ("arch-list", "nvcc -arch=compute_70 -c k.cu"),
    ("arch-list", "TORCH_CUDA_ARCH_LIST=8.0,9.0 " + with_torch("e._get_cuda_arch_flags()")),
    (
        "cuda-mismatch",
        with_torch('e.torch.version.cuda = "12.8"; e._check_cuda_version("g++", "13")'),
    ),
    ("triton-ptxas", "$SITE/triton/backends/nvidia/bin/ptxas --gpu-name sm_121a k.ptx"),
    ("toolkit-layout", "ptxas k.ptx"),
    ("toolkit-layout", "gcc -shared -x c /dev/null -lcudart"),
    ("toolkit-layout", "echo '#include <cuda/std/utility>' > a.cpp; g++ -c a.cpp"),
    ("missing-source", "echo '#include <cutlass/cutlass.h>' > a.cu; nvcc -c a.cu"),
    ("host-compiler", "nvcc -U__GNUC__ -D__GNUC__=99 -c k.cu"),
    ("cxx-standard", "nvcc -std=c++17 -I$SITE/torch/include -c list.cu"),
    ("out-of-memory", "g++ -c -x c++ /dev/null -wrapper /bin/sh,-c,'kill -9 $$'"),
    ("compiler-crash", "g++ -c -x c++ /dev/null -wrapper /bin/sh,-c,'kill -11 $$'"),
    ("too-large", "gcc large.c"),
    ("unknown-error", "echo 'int main() { return x; }' > a.c; gcc a.c"),
]
FILES = {
    "k.cu": "__global__ void k() {}",
    "k.ptx": ".version 99.0\n.target sm_80\n",
    "list.cu": "#include <ATen/core/List.h>\n",
    "large.c": "char a[3L << 30], b[3L << 30]; int main() { return a[1] + b[1]; }",
}


def codes(log):
    return [each.finding.code for each in explain(io.BytesIO(log))]


@pytest.mark.parametrize(("code", "script"), CASES, ids=[code for code, _ in CASES])
def test_a_real_tools_failure(site, tmp_path, code, script):
    write_files(tmp_path, FILES | {"run.sh": script})
    packages = site.seen("python") / "lib/python3.12/site-packages"
    site = site.with_folder("work", tmp_path, writable=True)
    site = replace(site, log=tmp_path / "log").with_env({"SITE": str(packages), "TMPDIR": "/tmp"})
    assert site.attempt("/bin/sh", "run.sh").code
    assert codes(site.log.read_bytes()) == [code], site.log.read_text()


@pytest.fixture(params=["pip", "uv"])
def install(request, tmp_path):
    """Return the log of installing a wheel into a new venv."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = f"--python={tmp_path}/venv/bin/python"
    commands = {
        "pip": [sys.executable, "-m", "pip", python, "install"],
        "uv": [uv.find_uv_bin(), "pip", "install", "--no-cache", python],
    }

    def run(*what):
        command = [*commands[request.param], "--no-index", f"--find-links={tmp_path}", *what]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout

    return run


def test_an_installer_refuses_another_python(install, tmp_path):
    wheel = made_up_wheel(tmp_path, "a", "1", None, "cp27-cp27mu-linux_x86_64")
    assert codes(install(wheel)) == ["python-tag"]


def test_an_installer_refuses_a_renamed_wheel(install, tmp_path):
    shutil.move(made_up_wheel(tmp_path, "a", "1", None), tmp_path / "a-2+cu133-py3-none-any.whl")
    assert codes(install("a")) == ["metadata"]


def test_an_installer_replaces_torch(install, tmp_path):
    for version in "12":
        made_up_wheel(tmp_path, "torch", version, None)
    assert codes(install("torch==2")) == []
    log = install(made_up_wheel(tmp_path, "a", "1", None, requires=["torch==1"]))
    assert codes(log) == ["replaces-torch"]


def test_a_bucket_has_no_such_key(bucket):
    where = {"Bucket": bucket.removeprefix("s3://"), "Key": "a-1 cu133-py3-none-any.whl"}
    url = boto3.Session().client("s3").generate_presigned_url("get_object", where)
    assert codes(requests.get(url).content) == ["url-encoding"]

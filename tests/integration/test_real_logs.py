"""`explain`, on failures that real tools are made to have."""

from dataclasses import replace

import boto3
import pytest
import requests
from support.logs import codes
from support.trees import write_files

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
    ("no-toolkit", with_torch('e.CUDA_HOME = None; e.CUDAExtension("a", [])')),
    ("no-toolkit", "PATH=/none nvcc -c k.cu"),
    ("no-gpu", "python -c 'import torch; torch.zeros(1).cuda()'"),
    ("no-compiler", "env -u CC PATH=/none $(command -v python) launcher.py"),
    ("build-requirement", with_torch('e.os.environ["PATH"] = ""; e.verify_ninja_availability()')),
    ("arch-list", "TORCH_CUDA_ARCH_LIST=10.1 " + with_torch("e._get_cuda_arch_flags()")),
    ("arch-list", "env -u TORCH_CUDA_ARCH_LIST " + with_torch("e._get_cuda_arch_flags()")),
    ("arch-list", "nvcc -arch=compute_150 -c k.cu"),
    ("toolkit-layout", "gcc -shared -x c /dev/null -lcuda"),
    ("toolkit-layout", "echo '#include <cudnn.h>' > a.cu; nvcc -c a.cu"),
    ("system-package", "echo '#include <Python.h>' > a.c; gcc -c a.c"),
    ("outdated-source", "echo '#include <THC/THC.h>' > a.cpp; g++ -c a.cpp"),
    ("outdated-source", "echo 'uint32_t n;' > a.cpp; g++ -c a.cpp"),
    ("outdated-source", "echo 'float f = FLT_MAX;' > a.cu; nvcc -c a.cu"),
    ("gpu-unsupported", "nvcc -arch=sm_75 -c copy.cu"),
    ("version-conflict", "python -c 'from triton.compiler.compiler import triton_key'"),
    ("version-conflict", "python -c 'import triton.ops'"),
    ("version-conflict", "python -c 'import torch._six'"),
    ("missing-extension", "python -c 'import torch; torch.ops._C.silu_and_mul'"),
    ("unknown-error", "python -c 'import torch; torch.ones(2) @ torch.ones(3)'"),
    ("unknown-error", "echo 'int main() { return x; }' > a.c; gcc a.c"),
]
FILES = {
    "k.cu": "__global__ void k() {}",
    "k.ptx": ".version 99.0\n.target sm_80\n",
    "list.cu": "#include <ATen/core/List.h>\n",
    "copy.cu": '__global__ void k() { asm volatile("cp.async.commit_group;"); }',
    "launcher.py": "from triton.runtime.build import compile_module_from_src as c; c('', 'a')",
    "large.c": "char a[3L << 30], b[3L << 30]; int main() { return a[1] + b[1]; }",
}


@pytest.mark.parametrize(("code", "script"), CASES, ids=[code for code, _ in CASES])
def test_a_real_tools_failure(workspace, tmp_path, code, script):
    write_files(tmp_path, FILES | {"run.sh": script})
    packages = workspace.container_path("python") / "lib/python3.12/site-packages"
    workspace = workspace.with_dir("work", tmp_path, writable=True)
    workspace = replace(workspace, log=tmp_path / "log").with_env(
        {"SITE": str(packages), "TRITON_HOME": "/tmp", "TMPDIR": "/tmp"}
    )
    assert workspace.attempt("/bin/sh", "run.sh").code
    assert codes(workspace.log.read_bytes()) == [code], workspace.log.read_text()


def test_a_bucket_has_no_such_key(bucket):
    where = {"Bucket": bucket.removeprefix("s3://"), "Key": "a-1 cu133-py3-none-any.whl"}
    url = boto3.Session().client("s3").generate_presigned_url("get_object", where)
    assert codes(requests.get(url).content) == ["url-encoding"]

import os
import shutil
from pathlib import Path

from fixture_setup import package
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

assert os.environ.get("USE_CPP") != "0"
assert not os.environ.get("TORCHAO_NIGHTLY")
suffix = os.environ.get("VERSION_SUFFIX", "+git")
assert "+git" not in suffix


def extension(name, *codes, **options):
    flags = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    source = shutil.copy("kernel.cu", f"{name}.cu")
    return CUDAExtension(f"torchao.{name}", [source], extra_compile_args={"nvcc": flags}, **options)


setup(
    name="torchao",
    version=Path("version.txt").read_text().strip() + suffix,
    ext_modules=[
        extension("_C_cutlass_90a", "sm_90a", py_limited_api=True),
        extension("_C_mxfp8", "sm_100", "compute_120"),
    ],
    cmdclass={"build_ext": BuildExtension},
    **package("torchao"),
)

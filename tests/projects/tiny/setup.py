from pathlib import Path

from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="tiny-ext",
    version="1.0",
    packages=["tiny_ext"],
    install_requires=["torch>=2"],
    ext_modules=[
        CUDAExtension(
            "tiny_ext._C",
            ["csrc/module.cpp", "csrc/scale.cu", "csrc/shift.cu"],
            include_dirs=[str(Path("third_party/common").resolve())],
            extra_compile_args={"cxx": ["-O1"], "nvcc": ["-O3", "-lineinfo", "--threads", "2"]},
            # As careless build scripts do.
            runtime_library_dirs=[str(Path("build").resolve())],
        ),
        Extension("tiny_ext._plain", ["csrc/plain.cpp"], extra_compile_args={"cxx": ["-O1"]}),
    ],
    cmdclass={"build_ext": BuildExtension},
)

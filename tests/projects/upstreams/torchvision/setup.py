import os
import subprocess

from fixture_setup import demand, demand_file, package
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

demand(FORCE_CUDA="1")
demand_file("TORCHVISION_INCLUDE", "jpeglib.h")
demand_file("TORCHVISION_INCLUDE", "webp/decode.h")
demand_file("CUDA_HOME", "include/nvjpeg.h")
png_include = subprocess.check_output(["libpng-config", "--I_opts"], text=True).strip()[2:]
image = CUDAExtension(
    "torchvision.image",
    ["image.cpp"],
    include_dirs=[os.environ["TORCHVISION_INCLUDE"], png_include],
    library_dirs=[os.environ["TORCHVISION_LIBRARY"]],
    libraries=["png", "jpeg", "webp", "nvjpeg"],
)
setup(
    name="torchvision",
    version=os.environ["BUILD_VERSION"],
    install_requires=["numpy", "torch"],
    ext_modules=[CUDAExtension("torchvision._C", ["kernel.cu"]), image],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
    **package("torchvision"),
)

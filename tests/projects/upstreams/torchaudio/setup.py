import os

from fixture_setup import demand, package
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

demand(USE_CUDA="1", BUILD_CUDA_CTC_DECODER="1", BUILD_RNNT="1", BUILD_ALIGN="1")
sources = {"libtorchaudio": "kernel.cu", "torchaudio_prefixctc": "decoder.cu"}
setup(
    name="torchaudio",
    version=os.environ["BUILD_VERSION"],
    ext_modules=[
        CUDAExtension(f"torchaudio.lib.{name}", [source], py_limited_api=True)
        for name, source in sources.items()
    ],
    cmdclass={"build_ext": BuildExtension},
    **package("torchaudio"),
)

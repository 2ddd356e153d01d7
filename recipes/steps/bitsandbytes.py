"""Build the CPU library and the CUDA one. CMake writes each into the package's folder."""

import os
import subprocess

for backend in ("cpu", "cuda"):
    folder = f"../cmake-{backend}"
    options = [f"-DCOMPUTE_BACKEND={backend}", "-DCMAKE_BUILD_TYPE=Release"]
    options.append(f"-DCOMPUTE_CAPABILITY={os.environ['COMPUTE_CAPABILITY']}")
    subprocess.run(["cmake", "-G", "Ninja", "-S", ".", "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)

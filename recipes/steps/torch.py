"""Give CMake NVIDIA's libraries under the names that it looks for, and torch its OpenMP runtime."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

nvidia, links = Path(sysconfig.get_path("purelib"), "nvidia"), Path(os.environ["NVIDIA_LIBRARIES"])
(links / "include").mkdir(parents=True)
(links / "lib").mkdir()
for name in ("cudnn", "cusparselt", "nccl"):
    for header in (nvidia / name / "include").glob("[!_]*"):
        (links / "include" / header.name).symlink_to(header)
    for library in (nvidia / name / "lib").glob("*.so.*"):
        # The wheels have no unversioned names.
        for link in (library.name, library.name.partition(".so.")[0] + ".so"):
            (links / "lib" / link).symlink_to(library)

# It keeps its own name, because extensions expect to share torch's copy.
gomp = subprocess.check_output([os.environ["CC"], "-print-file-name=libgomp.so"], text=True)
Path("torch/lib").mkdir(parents=True, exist_ok=True)
shutil.copy(gomp.strip(), "torch/lib/libgomp.so.1")

"""Put NVIDIA's tools where triton packages them: an offline build leaves them out."""

import os
import shutil
from pathlib import Path

archives, backend = Path(os.environ["NVIDIA_ARCHIVES"]), Path("third_party/nvidia/backend")
(backend / "bin").mkdir(exist_ok=True)
for tool in ("ptxas", "ptxas-blackwell", "cuobjdump", "nvdisasm"):
    shutil.copy(archives / tool / "bin" / tool.removesuffix("-blackwell"), backend / "bin" / tool)
for name in ("crt", "cudart", "cupti"):
    shutil.copytree(archives / name / "include", backend / "include", dirs_exist_ok=True)
shutil.copytree(archives / "cupti/lib", backend / "lib/cupti", dirs_exist_ok=True)

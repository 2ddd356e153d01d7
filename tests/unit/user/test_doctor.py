import subprocess
import sys

from support.environments import described_environment, doctor, said
from support.trees import write_files


def test_a_torch_that_crashes_is_a_finding(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    assert "has no torch" in said(doctor(tmp_path), "torch-abi")
    write_files(packages, {"torch/__init__.py": "import os; print('{'); os.abort()"})
    assert "torch cannot be imported: it crashed" in said(doctor(tmp_path), "import")


def test_a_torch_without_cuda_beside_a_gpu(tmp_path):
    described_environment(tmp_path, "2.12.0+cpu", "2.12.0+cpu", None)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    code = "from . import version\n__version__ = version.__version__\n"
    write_files(packages, {"torch/__init__.py": f"{code}class _C: _GLIBCXX_USE_CXX11_ABI = 1"})
    result = doctor(tmp_path, "--gpu", "6.1", "--driver", "570")
    assert result.error_codes == {"cpu-only"}
    assert '"torch==2.12.*" --index-url https://download.pytorch.org/whl/cu126' in said(
        result, "cpu-only"
    )

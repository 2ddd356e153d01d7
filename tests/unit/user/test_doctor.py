import subprocess
import sys

from support.environments import described_environment, doctor, said
from support.trees import write_files


def test_a_torch_that_crashes_is_a_finding(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    assert "has no torch" in said(doctor(tmp_path), "not-checked")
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


def test_a_cudnn_that_would_take_a_part_from_the_system(tmp_path, monkeypatch):
    described_environment(tmp_path, "2.12.0", "2.12.0+cu130", "13.0")
    (packages,) = tmp_path.glob("lib/*/site-packages")
    metadata = "Name: nvidia-cudnn-cu13\nVersion: 9.20.0.48"
    write_files(packages, {"nvidia_cudnn_cu13-9.20.0.48.dist-info/METADATA": metadata})
    stray = tmp_path / "system/libcudnn_engines_tensor_ir.so.9"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stray.parent))
    assert str(stray) not in said(doctor(tmp_path), "torch-install")
    write_files(stray.parent, {stray.name: ""})
    assert f"Here that is {stray}." in said(doctor(tmp_path), "torch-install")

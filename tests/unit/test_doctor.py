import subprocess
import sys

from support.environments import doctor, said
from support.trees import write_files


def test_a_torch_that_crashes_is_a_finding(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    assert "has no torch" in said(doctor(tmp_path), "torch-abi")
    write_files(packages, {"torch/__init__.py": "import os; print('{'); os.abort()"})
    assert "torch cannot be imported: it crashed" in said(doctor(tmp_path), "import")

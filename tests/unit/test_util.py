import os
import subprocess
import sys

import pytest
from support.trees import write_files

from cuwheels.util import parse_duration, parse_size


def test_an_ordinary_user_removes_what_a_build_locked(tmp_path):
    write_files(tmp_path, {"work/a/b/file": "", "outside/file": ""})
    (tmp_path / "work/a/link").symlink_to(tmp_path / "outside")
    for name, mode in {"work/a/b": 0, "work/a": 0o500, "outside": 0o555}.items():
        (tmp_path / name).chmod(mode)
    code = "import pathlib, cuwheels.util; cuwheels.util.remove_tree(pathlib.Path('work'))"
    command = [sys.executable, "-c", code]
    if os.getuid() == 0:
        command = ["setpriv", "--bounding-set=-all", *command]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert not (tmp_path / "work").exists()
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o555


@pytest.mark.parametrize(("text", "seconds"), [("5h30m", 19800), ("1.5h", 5400), ("90 min", 5400)])
def test_a_time_limit_has_units(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [("500000000B", 500_000_000), ("16", 2**34), ("1.5 GiB", 3 * 2**29), ("2kb", 2048)],
)
def test_a_size_has_units(text, size):
    assert parse_size(text, "--memory") == size

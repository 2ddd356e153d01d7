import os
import subprocess
import sys

from support.trees import write_files


def test_an_ordinary_user_removes_what_a_build_locked(tmp_path):
    write_files(tmp_path, {"work/a/b/file": "", "outside/file": ""})
    (tmp_path / "work/a/link").symlink_to(tmp_path / "outside")
    for name, mode in {"work/a/b": 0, "work/a": 0o500, "outside": 0o555}.items():
        (tmp_path / name).chmod(mode)
    code = "import pathlib, cuwheels.files; cuwheels.files.remove_tree(pathlib.Path('work'))"
    command = [sys.executable, "-c", code]
    if os.getuid() == 0:
        command = ["setpriv", "--bounding-set=-all", *command]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert not (tmp_path / "work").exists()
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o555

import pytest
from support.trees import write_files

from cuwheels.context import Context
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.user.project.files import read_project
from cuwheels.user.project.versions import without_stale_lock

LOCK = """\
version = 1
[[package]]
name = "torch"
version = "2.12.0"
source = { registry = "https://pypi.org/simple" }
"""


@pytest.mark.parametrize(
    ("asked", "file", "locked"),
    [
        ("torch>=2.12", "uv.lock", ["torch"]),
        ("torch==2.14.1; sys_platform == 'win32'", "uv.lock", ["torch"]),
        ("torch==2.14.1", "pyproject.toml", []),
    ],
)
def test_a_lock_is_passed_over_once_the_project_asks_for_another_version(
    tmp_path, asked, file, locked
):
    listing = f'[project]\nname = "app"\ndependencies = ["{asked}"]\n'
    write_files(tmp_path, {"pyproject.toml": listing, "uv.lock": LOCK})
    project = without_stale_lock(read_project(tmp_path), "3.12", HOST_PLATFORM, Context())
    assert project.file == tmp_path / file
    assert [each.name for each in project.locked] == locked

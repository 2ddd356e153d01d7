import pytest
from support.trees import write_files

from cuwheels.plan.source_tree.metadata import read_metadata

DYNAMIC = """
[project]
name = "a"
dynamic = ["dependencies"]
[tool.setuptools.dynamic]
dependencies = { file = "r.txt" }
"""


@pytest.mark.parametrize(
    ("files", "requires"),
    [
        ({"setup.py": "NEEDS = ['six']\nsetup(install_requires=NEEDS)"}, ["six"]),
        ({"setup.py": "setup(extras_require={'a': ['six']})"}, ['six; extra == "a"']),
        ({"setup.py": "NEEDS = []\nNEEDS.append('six')\nsetup(install_requires=NEEDS)"}, None),
        ({"setup.py": "setup(install_requires=read())"}, None),
        ({"setup.py": "setup(**arguments)"}, None),
        ({"setup.py": "setup()", "setup.cfg": "[options]\ninstall_requires =\n  six"}, ["six"]),
        ({"pyproject.toml": DYNAMIC, "r.txt": "# ours\nsix  # why\n"}, ["six"]),
        (
            {"PKG-INFO": "Name: a", "a.egg-info/requires.txt": "six\n[b]\nc"},
            ["six", 'c; extra == "b"'],
        ),
    ],
)
def test_requirements_are_read_where_they_are_written_out(tmp_path, files, requires):
    write_files(tmp_path, files)
    assert read_metadata(tmp_path).requires == requires


@pytest.mark.parametrize(
    ("arguments", "version"), [("", "0.0.0"), (", version='1.2'", "1.2"), (", version=f()", None)]
)
def test_a_setup_script_with_no_version_has_the_one_that_setuptools_gives(
    tmp_path, arguments, version
):
    write_files(tmp_path, {"setup.py": f"NAME = 'a'\nsetup(packages=[], name=NAME{arguments})"})
    metadata = read_metadata(tmp_path)
    assert (metadata.name, metadata.version) == ("a", version)

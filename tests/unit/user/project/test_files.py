import pytest
from support.trees import write_files

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.user.project.files import find_project

HEAD = '[project]\nname = "app"\nversion = "1"\n'


@pytest.mark.parametrize(
    ("files", "read"),
    [
        (
            {"pyproject.toml": HEAD + 'dependencies = ["a"]', "requirements.txt": ""},
            "pyproject.toml",
        ),
        (
            {"pyproject.toml": HEAD + "[dependency-groups]\ndev = []", "requirements.txt": ""},
            "requirements.txt",
        ),
        (
            {
                "pyproject.toml": HEAD + 'dynamic = ["dependencies"]',
                "setup.py": "setup(**a)",
                "requirements.txt": "",
            },
            "requirements.txt",
        ),
        ({"pyproject.toml": HEAD + 'dependencies = ["a"]', "poetry.lock": ""}, "poetry.lock"),
        ({"environment.yml": "", "setup.py": ""}, "environment.yml"),
    ],
)
def test_a_directory_stands_for_the_file_that_its_installer_reads(tmp_path, files, read):
    write_files(tmp_path, files)
    assert find_project(tmp_path, Context()).file == tmp_path / read


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"pdm.lock": "", "pyproject.toml": HEAD}, "does not read .*pdm.lock"),
        (
            {"pyproject.toml": '[tool.poetry.dependencies]\ntorch = "*"'},
            "Poetry's, and has no lock",
        ),
        ({"setup.py": "setup(install_requires=read())"}, "Only running the build"),
        ({"pyproject.toml": "<<<<<<< HEAD"}, "pyproject.toml: "),
        ({"README": ""}, "No file in"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, files, said):
    write_files(tmp_path, files)
    with pytest.raises(BadInput, match=said):
        find_project(tmp_path, Context())


@pytest.mark.parametrize(
    ("text", "python"), [("3.13.2\n", "3.13"), ("cpython@3.11", "3.11"), ("3.14.0t", "3.14t")]
)
def test_the_pinned_python(tmp_path, text, python):
    write_files(tmp_path, {"requirements.txt": "", ".python-version": text})
    assert find_project(tmp_path, Context()).pinned_python == python

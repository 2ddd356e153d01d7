"""Finding the file that says what a project installs, and the Python that it is for."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from tomlkit.exceptions import TOMLKitError

from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.pypi import run_uv
from cuwheels.model.tags import python_number
from cuwheels.plan.source_tree.metadata import read_metadata
from cuwheels.plan.text_files import read_saved_text

PYPROJECT = "pyproject.toml"
REQUIREMENTS = "requirements.txt"
UV_LOCK = "uv.lock"
POETRY_LOCK = "poetry.lock"
# The locks that are not read, each with the command that writes one that is.
UNREAD_LOCKS = {
    "pdm.lock": "pdm export -o requirements.txt",
    "Pipfile.lock": "pipenv requirements > requirements.txt",
    "Pipfile": "pipenv requirements > requirements.txt",
    "pixi.lock": "pixi workspace export conda-environment environment.yml",
    "pixi.toml": "pixi workspace export conda-environment environment.yml",
}
Kind = Literal["uv", "pylock", "poetry", "requirements", "conda", "setup"]


@dataclass(frozen=True)
class Project:
    kind: Kind
    file: Path
    """What is read: a lock if there is one."""
    directory: Path
    """Where its installer would run. In a workspace, that of the member."""
    listing: Path | None = None
    """The file in which wheels can be pinned."""
    members: tuple[Path, ...] = ()
    """The directories of a uv workspace, with its root first."""

    @property
    def own_directories(self) -> tuple[Path, ...]:
        return (self.directory, *self.members)

    @property
    def pinned_python(self) -> str | None:
        """The Python in `.python-version`, or else that of the project's `.venv`."""
        places = {".python-version": r"^[a-z@-]*", ".venv/pyvenv.cfg": r"^version\w* *= *"}
        for name, before in places.items():
            for path in (self.directory / name, self.file.parent / name):
                text = read_project_text(path) if path.is_file() else ""
                found = re.search(rf"(?m){before}(3\.\d+)[.\d]*(t\b|\+freethreaded)?", text)
                if found:
                    return f"{found[1]}t" if found[2] else found[1]
        return None

    def allowed_patch(self, python: str) -> str | None:
        """A whole version of that Python, such as 3.12.4, that the project allows."""
        files = [each / PYPROJECT for each in self.own_directories if self.kind in ("uv", "poetry")]
        rules = [_requires_python(path) for path in files if path.is_file()]
        for patch in (99, *range(30)):
            version = f"{python_number(python)}.{patch}"
            if all(any(version in each for each in alternatives) for alternatives in rules):
                return f"{version}t" if python.endswith("t") else version
        return None


def find_project(path: Path, ctx: Context) -> Project:
    """Take the file that `path` names, or the one in that directory that an installer would."""
    path = path.expanduser().resolve() if path.is_dir() else path.expanduser().absolute()
    if not path.exists():
        raise BadInput(f"{path} does not exist.", "Give --project a directory or a file.")
    file = _file_in(path) if path.is_dir() else path.parent.resolve() / path.name
    directory = file.parent
    if file.name in UNREAD_LOCKS:
        fix = f"Run `{UNREAD_LOCKS[file.name]}`, and give --project that file."
        raise BadInput(f"cuwheels does not read {file}.", fix)
    if file.name.startswith("pylock."):
        listings = (directory / name for name in (PYPROJECT, REQUIREMENTS))
        return Project("pylock", file, directory, next(filter(_lists_packages, listings), None))
    if file.name == POETRY_LOCK:
        return Project("poetry", file, directory)
    if file.suffix.lower() in (".yml", ".yaml"):
        return Project("conda", file, directory)
    if file.name in ("setup.py", "setup.cfg"):
        _refuse_computed(file)
        return Project("setup", file, directory)
    if file.name in (UV_LOCK, PYPROJECT):
        return _uv_project(directory, ctx)
    if file.suffix in (".toml", ".lock", ".json") and not file.name.startswith("requirements"):
        raise BadInput(f"cuwheels does not read {file}.", _WHAT_IS_READ)
    if directory.name == "requirements":  # its paths start where pip is run
        directory = directory.parent
    return Project("requirements", file, directory, file)


_WHAT_IS_READ = (
    "Give --project a uv.lock, pylock.toml, poetry.lock, pyproject.toml, environment.yml, setup.py "
    "or a file of requirements."
)


def read_pyproject(path: Path) -> tomlkit.TOMLDocument:
    """Read it with its comments. tomllib would refuse TOML 1.1, which uv takes."""
    try:
        return tomlkit.parse(read_project_text(path))
    except (TOMLKitError, RecursionError) as error:
        raise BadInput(f"{path}: {error}.", "Save it as valid TOML in UTF-8.") from None


def read_project_text(path: Path) -> str:
    try:
        return read_saved_text(path).decode(errors="surrogateescape")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Check that it is the right file.") from None


def table_at(document: Any, *keys: str) -> dict[str, Any]:
    """The table below those keys. If there is none, an empty one that belongs to nothing."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _file_in(directory: Path) -> Path:
    names = [UV_LOCK, "pylock.toml", POETRY_LOCK, *UNREAD_LOCKS]
    if _lists_packages(directory / PYPROJECT):
        names.append(PYPROJECT)
    names += [REQUIREMENTS, "environment.yml", "environment.yaml"]
    if (directory / PYPROJECT).is_file():
        document = read_pyproject(directory / PYPROJECT)
        if {"project", "dependency-groups"} & {*document} or table_at(document, "tool", "poetry"):
            names.append(PYPROJECT)
    for name in [*names, "setup.py"]:
        if (directory / name).is_file():
            return directory / name
    raise BadInput(f"No file in {directory} lists the packages of a project.", _WHAT_IS_READ)


def _lists_packages(path: Path) -> bool:
    if path.name != PYPROJECT or not path.is_file():
        return path.is_file()
    document = read_pyproject(path)
    project = table_at(document, "project")
    if "dependencies" in project.get("dynamic", ()):
        return read_metadata(path.parent).requires is not None
    is_workspace = "workspace" in table_at(document, "tool", "uv")
    return is_workspace or bool(project.get("dependencies") or project.get("optional-dependencies"))


def _uv_project(directory: Path, ctx: Context) -> Project:
    path = directory / PYPROJECT
    document = read_pyproject(path)
    if table_at(document, "tool", "poetry", "dependencies") and not (directory / UV_LOCK).exists():
        if (directory / POETRY_LOCK).exists():
            return Project("poetry", directory / POETRY_LOCK, directory)
        raise BadInput(f"{path} is Poetry's, and has no lock.", "Run `poetry lock` first.")

    def ask(*words: str) -> list[Path]:
        try:
            answer = run_uv([*words, "--no-config"], ctx, group="workspace", directory=directory)
        except FetchFailed as failure:
            raise BadInput(failure.message, f"Correct {path}.") from None
        return list(map(Path, answer.splitlines()))

    (root,) = ask("dir")
    members = tuple(dict.fromkeys([root, *ask("list", "--paths")]))
    lock = root / UV_LOCK
    if lock.exists():
        return Project("uv", lock, directory, root / PYPROJECT, members)
    if "dependencies" in table_at(document, "project").get("dynamic", ()):
        _refuse_computed(path)
    return Project("uv", path, directory, root / PYPROJECT, members)


def _refuse_computed(path: Path) -> None:
    if read_metadata(path.parent).requires is None:
        raise BadInput(
            f"Only running the build would tell what {path} requires.",
            "Give --project a lock, or the file of requirements that it reads.",
        )


def _requires_python(path: Path) -> list[SpecifierSet]:
    """The alternatives that it allows. Only Poetry can have several."""
    document = read_pyproject(path)
    text = table_at(document, "project").get("requires-python")
    texts = [str(text)]
    if text is None:
        text = str(table_at(document, "tool", "poetry", "dependencies").get("python", ""))
        texts = list(map(_from_poetry, text.split("||")))
    try:
        return list(map(SpecifierSet, texts))
    except InvalidSpecifier:
        fix = "Write it as `requires-python` under [project], as in >=3.10."
        raise BadInput(f"{path} asks for Python '{text}'.", fix) from None


def _from_poetry(constraint: str) -> str:
    """Poetry writes ^3.10 for >=3.10, and ~3.10 or 3.10 for ==3.10.*."""
    constraint = re.sub(r"(?<=\d) +(?=[<>!=])", ",", constraint.strip().replace("^", ">="))
    return re.sub(r"^~?(3\.\d+)[.\d*]*$", r"==\1.*", constraint).removeprefix("*")

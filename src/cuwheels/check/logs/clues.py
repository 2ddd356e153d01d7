"""What a log says of the environment: the package, torch, Python, the GPU and the system."""

import re

from cuwheels.check.logs.lines import Line

_TORCH = r"(?P<torch>[12]\.\d+\.\d+((a|rc|\.dev)\d+)?(\+[a-z\d]+(\.[a-z\d]+)*)?)"
_NAME = r"(?P<building>[A-Za-z][\w-]*)"
# By a text that the line holds.
_CLUES = {
    "torch.__version__": rf"torch\.__version__\s*=\s*{_TORCH}",
    "torch version": rf"(?i:torch version)[\s:.(]*{_TORCH}",
    "torch 2.": rf"^(?i:(py)?torch) {_TORCH}$",
    "satisfied: torch": rf"satisfied: torch(?![\w-]).* \({_TORCH}\)$",
    "collecting ": rf"^Collecting (?!git\+){_NAME}",
    "building wheel for": rf"[Bb]uilding wheel for {_NAME}",
    "building editable for": rf"[Bb]uilding editable for {_NAME}",
    "failed to build": rf"Failed to build `?{_NAME}",
    "capability sm_": r"CUDA capability sm_(?P<gpu>\d{2,3})\b",
    "cuda capability": r"is of cuda capability (?P<gpu>\d+\.\d)",
    "driver version: ": r"Driver Version: (?P<driver>[3-9]\d\d)\.",
}
HINTS = tuple(_CLUES)
# These packages only report the failures of others.
_MESSENGERS = re.compile(
    r"_.*|torch|pip|setuptools|distutils|wheel|pkg_resources|packaging|Cython|build|nvidia|ray"
    r"|pyproject_hooks|cmake|ninja|click|typer|IPython|ipykernel|uvloop|pluggy"
)
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]+(?:[^/\\]+\.egg[/\\]+)?(?:lib)?(\w+)")
_NOT_IMPORTED = re.compile(r"Failed to import from (\w+)\._")
_UNPACKED = re.compile(r"pip-install-\w+[/\\]+([\w-]+?)_[0-9a-f]{32}")
_PYTHON = re.compile(r"(?i)(?:python|cpython-|\bcp)3\.?(\d{1,2})\b")
_WINDOWS = re.compile(
    r"\b[A-Za-z]:[\\/]+\w|WinError|win[-_]amd64|\bDLL load|\.(pyd|exe|dll)\b"
    r"|\\site-packages\\"
)
_MACOS = re.compile(
    r"/var/folders/|macosx-\d|/opt/homebrew/|\.dylib\b|(?<![\w:])/Users/\w|MacBook|/Library/"
)


def clues_in(text: str, hints: set[str]) -> dict[str, str]:
    matches = (re.search(_CLUES[hint], text) for hint in hints & _CLUES.keys())
    return {name: value for match in matches if match for name, value in match.groupdict().items()}


def package_at(line: Line) -> str | None:
    """The package whose file was last named, in the line itself or the frames above it."""
    # An ImportError gives the file that lacks a name, which is not the one that asked for it.
    text = re.sub(r"(cannot import name \S+ from \S+) \(.*", r"\1", line.before)
    named = [*_UNPACKED.findall(text), *_INSTALLED.findall(text), *_NOT_IMPORTED.findall(text)]
    return next((name for name in reversed(named) if not _MESSENGERS.fullmatch(name)), None)


def python_at(line: Line) -> str | None:
    minors = _PYTHON.findall(line.before) or _PYTHON.findall(line.around)
    return f"3.{minors[-1]}" if minors else None


def system_of(line: Line) -> str:
    # An installer lists the platforms that a package has, which says nothing of this one.
    text = re.sub(r"following platforms:.*", "", line.around)
    if _WINDOWS.search(text):
        return "windows"
    return "macos" if _MACOS.search(text) else "linux"

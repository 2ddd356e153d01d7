"""`--write`: editing a project's files, so that its installer takes our wheels."""

from pathlib import Path

from cuwheels.errors import BadInput
from cuwheels.user.project.files import PYPROJECT, Project, read_project_text
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.pip_pins import pinned_for_pip
from cuwheels.user.project.uv_pins import pinned_for_uv
from cuwheels.util import write_atomically


def require_listing(project: Project) -> None:
    if not project.listing:
        raise BadInput(
            f"--write edits only uv's {PYPROJECT} or a file of requirements, not {project.file}.",
            "Leave out --write, and use the printed lines.",
        )


def write_pins(pins: WheelPins) -> list[Path]:
    """Return the files that hold the lines now."""
    texts = pinned_for_uv(pins) if pins.uses_uv else pinned_for_pip(pins)
    changed = [path for path, text in texts.items() if text != read_project_text(path)]
    for path in changed:
        newline = "\r\n" if b"\r" in path.read_bytes() else "\n"
        mode = path.stat().st_mode
        content = texts[path].replace("\n", newline).encode(errors="surrogateescape")
        write_atomically(path.resolve(), content)
        path.chmod(mode)
    return list(dict.fromkeys([pins.listing, *changed]))

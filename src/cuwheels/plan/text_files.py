"""Reading TOML files, scripts and patches, however an editor has saved them."""

import errno
import re
import tomllib
from pathlib import Path
from typing import Any

import webencodings

from cuwheels.errors import BadInput
from cuwheels.model.base import M, validate
from cuwheels.util import MAX_TEXT_FILE, MAX_TOML_WORK, MIB


def load_toml(path: Path, model: type[M]) -> M:
    return validate(str(path), read_versioned(path), model)


def read_versioned(path: Path) -> dict[str, Any]:
    data = read_toml(path)
    if isinstance(data.get("format"), int) and data["format"] > 1:
        raise BadInput(f"{path} has format {data['format']}.", "Upgrade cuwheels to read it.")
    return data


def read_toml(path: Path, limit: int = MAX_TEXT_FILE) -> dict[str, Any]:
    try:
        text = read_saved_text(path, limit).decode()
        _refuse_deep_keys(path, text, limit // MAX_TEXT_FILE)
        # Numbers keep their spelling: Python 3.10 is not 3.1.
        return tomllib.loads(text, parse_float=str)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Check the path.") from None
    except (ValueError, RecursionError) as error:
        pasted = "Pasted text may hold curly quotes or no-break spaces."
        raise BadInput(f"{path}: {error}.", f"Save it as valid TOML in UTF-8. {pasted}") from None


def read_saved_text(path: Path, limit: int = MAX_TEXT_FILE) -> bytes:
    """A text file in UTF-8 with plain newlines, however an editor saved it."""
    return re.sub(rb"\r\n?", b"\n", _read_as_utf8(path, limit))


def read_patch(path: Path) -> bytes:
    """Read a patch, undoing an editor's CRLF. One for a CRLF file has none on its hunk headers."""
    content = _read_as_utf8(path)
    if re.search(rb"(?m)^@@ -[\d,]+ \+[\d,]+ @@\r$|^\+\+\+ .*\r\n@@ ", content):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _read_as_utf8(path: Path, limit: int = MAX_TEXT_FILE) -> bytes:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"It is over the limit of {limit // MIB} MiB")
    # A patch may hold bytes of any encoding, and has to keep them.
    text: str = webencodings.decode(content, "utf-8", errors="surrogateescape")[0]
    return text.encode(errors="surrogateescape")


def _refuse_deep_keys(path: Path, text: str, scale: int) -> None:
    """Refuse keys so deeply dotted that tomllib would take minutes over them."""
    dots = [line.count(".") for line in text.split("\n")]
    if max(dots) * (sum(dots) + len(dots)) > MAX_TOML_WORK * scale:
        message = (
            f"{path}: line {dots.index(max(dots)) + 1} has too many dots for a file this long."
        )
        raise BadInput(message, "Check that it is the right file.")

"""Reading a recipe's files however an editor saved them."""

import codecs
import errno
import re
from pathlib import Path

from cuwheels import limits


def read_bounded(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(limits.TEXT_FILE + 1)
    if len(content) > limits.TEXT_FILE:
        raise OSError(errno.EFBIG, f"It is over the limit of {limits.TEXT_FILE // limits.MIB} MiB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes it
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path) -> bytes:
    return re.sub(rb"\r\n?", b"\n", read_bounded(path))


def read_patch(path: Path) -> bytes:
    """A patch for a CRLF file has to keep its CRs, and then has none on its hunk headers."""
    content = read_bounded(path)
    if re.search(rb"(?m)^@@ -[\d,]+ \+[\d,]+ @@\r$|^\+\+\+ .*\r\n@@ ", content):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"

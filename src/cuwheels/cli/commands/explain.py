"""Name the first real error in a pip, uv, ninja, CMake or Python log, its cause and a fix.

Example: `pip install flash-attn 2>&1 | cuwheels explain`
"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.check.logs.explain import Explanation, explain_log
from cuwheels.cli import options
from cuwheels.cli.output import show, show_findings, show_json
from cuwheels.errors import BadInput


def explain(
    log: Annotated[
        str, Parameter(help="A file, or - for standard input.", allow_leading_hyphen=True)
    ] = "-",
    /,
    *,
    json: options.JsonOption = False,
) -> int:
    found = _read_log(log)
    is_failure = any(each.finding.severity == "error" for each in found)
    if json:
        findings = [asdict(f.finding) | {"line": f.line, "text": f.text} for f in found]
        show_json({"ok": not is_failure, "findings": findings})
        return int(is_failure)
    for each in found:
        show(f"Line {each.line}: {each.text}")
        show_findings([each.finding])
    if not found:
        show("No error was found in this log. If the command failed, include its stderr: 2>&1")
    return int(is_failure)


def _read_log(log: str) -> list[Explanation]:
    if log == "-":
        if sys.stdin.isatty():
            raise BadInput("No log was given.", "Name its file, or pipe it in.")
        found = explain_log(sys.stdin.buffer)
        while sys.stdin.buffer.read(2**20):  # a command that is piped in must not be cut off
            pass
        return found
    try:
        with Path(log).open("rb") as file:
            return explain_log(file)
    except OSError as error:
        raise BadInput(f"{log}: {error.strerror}.", "Check the path.") from None

"""Thin commands. This is the only code that prints."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cuwheels.cli.help import help_for


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        if text := help_for(arguments):
            print(text, flush=True)
            sys.exit(0)
        from cuwheels.cli.commands import run

        run(arguments)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(1)

"""Thin commands. This is the only code that prints."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from cuwheels.cli.help import help_for


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if text := help_for(arguments):
        print(text)
        sys.exit(0)
    from cuwheels.cli.commands import run

    run(arguments)

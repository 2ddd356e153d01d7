"""--help, from the manual's generated page, since importing a command takes too long."""

import re
from collections.abc import Sequence
from itertools import takewhile

from cuwheels.shipped import DATA

PAGE = DATA / "docs/commands.md"


def help_for(arguments: Sequence[str]) -> str | None:
    """None if no help was asked for."""
    if arguments and not {"--help", "-h"} & set(arguments):
        return None
    found = re.findall(r"(?ms)^## (.+?)\n\n```text\n(.*?)\n```", PAGE.read_text(encoding="utf-8"))
    sections: dict[str, str] = dict(found)
    words = ["cuwheels", *takewhile(lambda word: not word.startswith("-"), arguments)]
    names = (" ".join(words[:count]) for count in range(len(words), 0, -1))
    return next(sections[name] for name in names if name in sections)

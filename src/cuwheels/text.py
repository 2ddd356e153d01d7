"""Making text fit to show.

Text from a wheel or a log must not drive a terminal or hide part of a page.
"""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "?")


def indented(text: str) -> str:
    """Indent later lines, so that they cannot pass for lines of our own."""
    return printable(text).replace("\n", "\n    ")


def first_few(names: list[str], count: int = 3) -> str:
    more = len(names) - count
    return ", ".join(names[:count]) + (f" and {more} more" if more > 0 else "")


def without_logins(text: str) -> str:
    """Remove the user and password from every URL, since they may be a token."""
    return re.sub(r"//[^/@\s]+@", "//", text)

"""Text from a wheel or a log must not drive a terminal or hide part of a page."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "?")


def indented(text: str) -> str:
    """Its later lines cannot pass for lines of our own."""
    return printable(text).replace("\n", "\n    ")

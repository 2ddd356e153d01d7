"""The pylock.toml (PEP 751) of each index and Python: its wheels and all that they need, by hash.

The dependencies are resolved once for a set of wheels. After that the file itself remembers them.
"""

import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import tomli_w

from cuwheels.model.listing import IndexEntry, Listing
from cuwheels.model.tags import python_number
from cuwheels.publish.offers import Offer, possible_offers, wheel_link

Package = dict[str, Any]
OWN_TABLE_FORMAT = 1
NOT_WHOLE = "# This lacks the wheels' dependencies. `cuwheels publish` adds them.\n"


@dataclass(frozen=True)
class Pylock:
    text: str
    is_whole: bool
    """It has the wheels' dependencies too."""


Pylocks = dict[str, Pylock]


def make_pylocks(
    listing: Listing,
    read: Callable[[str], bytes | None],
    resolve: Callable[[Offer], list[Package] | None] | None = None,
) -> Pylocks:
    """By their paths. `read` gives the files that are published now."""
    pylocks = {}
    for index, entries in listing.indexes().items():
        for offer in possible_offers(listing, index, entries):
            if offer.wheels:
                dependencies = _remembered(offer, read(offer.pylock_path))
            else:
                dependencies = []
            if dependencies is None and resolve:
                dependencies = resolve(offer)
            pylocks[offer.pylock_path] = _pylock(offer, dependencies)
    return pylocks


def _own_table(offer: Offer) -> dict[str, object]:
    files = sorted(entry.file for entry in offer.with_torch.values())
    return {"format": OWN_TABLE_FORMAT, "resolved-for": files}


def _remembered(offer: Offer, published: bytes | None) -> list[Package] | None:
    with suppress(ValueError, LookupError, TypeError):  # a damaged one is made again
        lock = tomllib.loads((published or b"").decode())
        if lock["tool"]["cuwheels"] == _own_table(offer):
            return [each for each in lock["packages"] if each["name"] not in offer.with_torch]
    return None


def _pylock(offer: Offer, dependencies: list[Package] | None) -> Pylock:
    ours = [_package(entry, offer.listing) for entry in offer.with_torch.values()]
    lock = {
        "lock-version": "1.0",
        "created-by": "cuwheels",
        "requires-python": f"=={python_number(offer.python)}.*",
        "environments": [offer.platform.marker],
        "packages": sorted([*ours, *(dependencies or ())], key=itemgetter("name")),
    }
    if dependencies is None:
        return Pylock(NOT_WHOLE + tomli_w.dumps(lock), is_whole=False)
    return Pylock(tomli_w.dumps(lock | {"tool": {"cuwheels": _own_table(offer)}}), is_whole=True)


def _package(entry: IndexEntry, listing: Listing) -> Package:
    wheel = {"name": entry.file, "url": wheel_link(entry, listing), "size": entry.size}
    wheels = [wheel | {"hashes": {"sha256": entry.sha256}}]
    return {"name": entry.project, "version": str(entry.version), "wheels": wheels}

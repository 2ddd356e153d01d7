"""What a user of one index types, and the constraints that make pip take its wheels."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import tomli_w
from packaging.version import Version

from cuwheels.model.listing import IndexEntry, Listing, newest, platforms_in
from cuwheels.model.platforms import Platform
from cuwheels.model.tags import python_number

MOST_WORDS = 12


@dataclass(frozen=True)
class Offer:
    """One index's wheels for one platform and Python."""

    listing: Listing
    index: str
    platform: Platform
    python: str
    wheels: dict[str, IndexEntry]

    @property
    def torch_wheel(self) -> IndexEntry | None:
        """The stack's own torch, if it is published."""
        stack = next(iter(self.wheels.values())).stack
        torches = (
            e for e in self.listing.wheels if e.index == stack and e.file.startswith("torch-")
        )
        return newest(e for e in torches if e.installs_on(self.platform, self.python)).get("torch")

    @property
    def built(self) -> IndexEntry | None:
        """A wheel whose record says which torch and CUDA this is."""
        return next((entry for entry in self.wheels.values() if entry.torch), None)

    @property
    def pylock_path(self) -> str:
        return f"{self.index}/pylock.py{self.python.replace('.', '')}{self.platform.suffix}.toml"

    @property
    def with_torch(self) -> dict[str, IndexEntry]:
        torch = self.torch_wheel if self.wheels else None
        if torch is None:
            return self.wheels
        return self.wheels | {"torch": torch}

    def pylock_command(self, installer: str) -> str:
        url = f"{self.listing.url}/{quote(self.pylock_path)}"
        return f"{installer} {shlex.join(['--requirement', url, *self._trust()])}"

    def first_command(self, installer: str) -> str | None:
        torch = self.torch_wheel
        if torch:
            # The rest of the index goes with it: torch needs its triton.
            return f"{installer} {self.argument(torch)} {self.options(torch.index)}".strip()
        built = self.built
        if not built:
            return None
        if built.torch_index:
            index = ["--index-url", built.torch_index]
        else:
            index = []
        return f"{installer} {shlex.join([f'torch=={built.torch}', *index])}"

    def argument(self, entry: IndexEntry) -> str:
        return shlex.quote(entry.project if self.listing.url else wheel_link(entry, self.listing))

    def options(self, index: str) -> str:
        if not self.listing.url:
            return ""
        base = f"{self.listing.url}/{quote(index)}"
        words = ["--extra-index-url", f"{base}/simple/", "--constraint", f"{base}/constraints.txt"]
        return shlex.join([*words, *self._trust()])

    def _trust(self) -> list[str]:
        host = insecure_host(self.listing.url)
        return ["--trusted-host", host] if host else []

    def commands(self, installer: str) -> str:
        wheels = [self.argument(e) for e in self.wheels.values() if e.project != "torch"]
        second = ""
        if wheels:
            second = " ".join([installer, *wheels, self.options(self.index)]).strip()
        return "\n".join(filter(None, [self.first_command(installer), second]))

    def uv_project(self) -> str:
        wheels = self.with_torch
        pins = {project: str(entry.version) for project, entry in wheels.items()}
        sources: dict[str, dict[str, str]] = {}
        indexes = {}
        for project, entry in wheels.items():
            if self.listing.url:
                name = entry.index.replace("+", "-").replace("!", "-")
                indexes[name] = f"{self.listing.url}/{quote(entry.index)}/simple/"
                sources[project] = {"index": name}
            else:
                sources[project] = {"url": wheel_link(entry, self.listing)}
        built = self.built
        if built and "torch" not in wheels:
            pins = {"torch": str(built.torch)} | pins
            if built.torch_index:
                sources["torch"] = {"index": "pytorch"}
                indexes["pytorch"] = built.torch_index
        uv: dict[str, object] = {
            "environments": [self.platform.marker],
            "sources": sources,
        }
        if indexes:
            uv["index"] = [{"name": n, "url": url, "explicit": True} for n, url in indexes.items()]
        project_table = {
            "requires-python": f"=={python_number(self.python)}.*",
            "dependencies": [f"{project}=={version}" for project, version in pins.items()],
        }
        return tomli_w.dumps({"project": project_table, "tool": {"uv": uv}}).strip()


def insecure_host(url: str | None) -> str | None:
    """The host of an index that pip ignores unless told to trust it, as an S3 website's."""
    parts = urlsplit(url or "")
    is_local = parts.hostname in ("localhost", "::1") or str(parts.hostname).startswith("127.")
    if parts.scheme == "http" and not is_local:
        return parts.netloc
    return None


def offers_of(listing: Listing, index: str, entries: list[IndexEntry]) -> list[Offer]:
    return [offer for offer in possible_offers(listing, index, entries) if offer.wheels]


def possible_offers(listing: Listing, index: str, entries: list[IndexEntry]) -> list[Offer]:
    """An offer for each of the index's platforms, and each Python of its stack's wheels."""
    stack = entries[0].stack
    pythons = {entry.python for entry in listing.wheels if entry.python and entry.stack == stack}
    return [
        Offer(listing, index, on, python, newest(e for e in entries if e.installs_on(on, python)))
        for on in platforms_in(entries)
        for python in sorted(pythons, key=Version)
    ]


def wheel_link(entry: IndexEntry, listing: Listing) -> str:
    """A wheel's URL. `+` is written %2B, since some servers read a bare one as a space."""
    return entry.url or "/".join(filter(None, [listing.url, quote(entry.path)]))


def constraints(listing: Listing, index: str, entries: list[IndexEntry]) -> str:
    """Pin each wheel's full version, or pip would prefer any newer release on PyPI.

    Where there is no wheel to take, the pin is a version that nobody has, and says why. Without
    one, an installer would go on to compile PyPI's source.
    """
    offered = possible_offers(listing, index, entries)
    offers: dict[str, dict[str, list[Offer]]] = defaultdict(lambda: defaultdict(list))
    for offer in offered:
        fitting = (e for e in entries if e.installs_on(offer.platform, offer.python))
        pins = {e.project: _refusal(f"yanked {e.yanked}") for e in fitting if e.yanked is not None}
        pins |= {project: str(entry.version) for project, entry in offer.wheels.items()}
        if offer.built:
            pins = {"torch": str(offer.built.torch)} | pins
        for project, version in pins.items():
            offers[project][version].append(offer)
    names_machine = len({offer.platform for offer in offered}) > 1
    lines = []
    for project, versions in offers.items():
        if len(versions) == 1:
            lines.append(f"{project}=={min(versions)}")
            continue
        for version, named in versions.items():
            marker = " or ".join(_marker(offer, names_machine, "==", "and") for offer in named)
            lines.append(f"{project}=={version}; {marker}")
        served = [offer for named in versions.values() for offer in named]
        others = " and ".join(f"({_marker(offer, names_machine, '!=', 'or')})" for offer in served)
        lines.append(f"{project}=={_refusal('no wheel for this python')}; {others}")
    return "".join(f"{line}\n" for line in lines)


def _refusal(reason: str) -> str:
    """A version that an installer's error shows, such as 0+yanked.wrong.sums."""
    return f"0+{'.'.join(re.findall('[a-z0-9]+', reason.lower())[:MOST_WORDS])}"


def _marker(offer: Offer, names_machine: bool, operator: str, joined_by: str) -> str:
    python = f'python_version {operator} "{python_number(offer.python)}"'
    if not names_machine:
        return python
    return f'{python} {joined_by} platform_machine {operator} "{offer.platform.machine}"'

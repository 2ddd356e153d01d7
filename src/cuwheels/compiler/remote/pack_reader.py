"""Looking entries up in the compile results that were published to a store."""

import hashlib
import threading
from collections.abc import Callable

from cuwheels.compiler.remote.packs import DamagedIndex, NewerIndex, Place, read_index
from cuwheels.compiler.remote.static_copy import StaticCopy
from cuwheels.fetch.stores import Forbidden, Store


class PackReader:
    """The index is read at the first lookup, or again at the next if that fails."""

    def __init__(self, store: Store | StaticCopy, warn_once: Callable[[str], None]) -> None:
        self._store = store
        self._warn_once = warn_once
        self._places: dict[str, Place] | None = None
        self._has_index = False
        self._loading = threading.Lock()

    def has_index(self) -> bool:
        self._load()
        return self._has_index

    def read(self, name: str) -> bytes | None:
        place = self._load().get(name)
        if not place:
            return None
        entry = self._store.read_part(place.pack, place.offset, place.size)
        if entry is None or len(entry) != place.size:
            self._warn_once("a pack is missing or cut short, so its steps run again")
            return None
        if place.sha256 and place.sha256 != hashlib.sha256(entry).hexdigest():
            self._warn_once(f"{name} is damaged")
            return None
        return entry

    def _load(self) -> dict[str, Place]:
        with self._loading:
            if self._places is None:
                try:
                    index = read_index(self._read_if_allowed)
                    self._has_index = index is not None
                    self._places = index.places() if index else {}
                except (DamagedIndex, NewerIndex) as problem:
                    self._has_index = True
                    self._places = {}
                    self._warn_once(f"{problem}, so those steps run again")
            return self._places

    def _read_if_allowed(self, name: str) -> bytes | None:
        try:
            return self._store.read(name)
        except Forbidden:
            return None

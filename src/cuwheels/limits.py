"""The most that is read from a file, each far above what real packages need."""

from cuwheels.errors import BadInput
from cuwheels.units import GIB, MIB

TEXT_FILE = 4 * MIB
METADATA_FILE = 128 * MIB
CACHE_ENTRY = 4 * GIB
PACK_INDEX = 512 * MIB
UNPACKED_SIZE = 32 * GIB
ENTRIES = 500_000
TOML_WORK = 5_000_000


def refuse_oversized(name: object, entries: int, size: int) -> None:
    if entries > ENTRIES or size > UNPACKED_SIZE:
        raise BadInput(
            f"{name} holds more than {ENTRIES:,} entries or {UNPACKED_SIZE // GIB} GiB.",
            "Check that it is the right file: no real package is this large.",
        )

"""The wheels in a folder such as dist/, and their hashes."""

import json
from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cuwheels.binary.wheel import require_own_name
from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.files import file_digest, file_state, json_digest, write_atomically


def wheels_in(folder: Path) -> list[Path]:
    """In the folder or one below. Of several builds of one wheel, only the highest number."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", "Give a folder of wheels, such as dist.")
    builds = []
    for path in sorted([*folder.glob("*.whl"), *folder.glob("*/*.whl")]):
        require_own_name(path)
        try:
            name, version, build, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise BadInput(f"{path} is not named as a wheel.", "Rename it or remove it.") from None
        builds.append((build, (path.parent, name, version, tags), path.absolute()))
    return sorted({wheel: path for _, wheel, path in sorted(builds, key=lambda b: b[0])}.values())


def digests(paths: list[Path], folder: Path, cache: Cache) -> dict[Path, str]:
    """A file that has not been touched since it was last hashed is not read again."""
    memo = cache.folder("hashes") / f"{json_digest(str(folder.resolve()))}.json"
    known: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError, RecursionError):
        known = dict(json.loads(memo.read_bytes()))
    keys = {path: " ".join(map(str, [path.name, *file_state(path)])) for path in paths}
    found = {path: known.get(key) or file_digest(path) for path, key in keys.items()}
    write_atomically(memo, json.dumps({keys[path]: found[path] for path in paths}).encode())
    return found

"""The container runner's base image, and the lock on its digest."""

import os
from contextlib import suppress

from cuwheels.events import Events
from cuwheels.run.engine import Unusable, connect, engine_programs
from cuwheels.spec.catalog import StackFile
from cuwheels.spec.document import load_toml
from cuwheels.spec.lock import Lock
from cuwheels.spec.stack import PLATFORM


def base_image(stack_file: StackFile) -> str:
    """With its digest, if one is locked for this image."""
    image, path = _name(stack_file), stack_file.lock_path("image")
    lock = load_toml(path, Lock) if path.exists() else None
    return f"{image}@{lock.digest}" if lock and lock.request == {"image": (image,)} else image


def lock_image(stack_file: StackFile, events: Events) -> None:
    image = base_image(stack_file)
    if "@" in image:
        return
    for program in engine_programs():
        with suppress(Unusable):
            if digest := connect(program).registry_digest(image):
                lock = Lock(platform=PLATFORM, request={"image": (image,)}, digest=digest)
                lock.save(stack_file.lock_path("image"))
                events.note(f"Locked {image} at {digest}")
                return
    events.note(f"The digest of {image} is not locked: no engine could reach its registry.")


def _name(stack_file: StackFile) -> str:
    return os.environ.get("CUWHEELS_BASE_IMAGE") or stack_file.stack.base_image

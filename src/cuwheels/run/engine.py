"""Docker or Podman: finding one that answers, and getting images from it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cuwheels.files import file_digest, json_digest
from cuwheels.shipped import DATA

DOCKERFILE = DATA / "docker/Dockerfile"
QUICK, SLOW = 30, 600


class Unusable(Exception):
    """This engine cannot serve, for the reason given."""


class NoImage(Unusable):
    """The engine tried to fetch or build the image, and failed."""


@dataclass(frozen=True)
class Engine:
    program: str
    is_podman: bool = False
    rootless: bool = False

    def ask(self, *words: str, timeout: int = QUICK) -> tuple[bool, str]:
        """Whether the command succeeded, and its output or the last line of its complaint."""
        try:
            result = subprocess.run(
                [self.program, *words],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return False, str(error)
        if result.returncode:
            return False, result.stderr.strip().rpartition("\n")[2]
        return True, result.stdout.strip()

    def image_from(self, base: str, offline: bool) -> str:
        """Return the name of the build image on top of `base`, building it if need be."""
        name = f"localhost/cuwheels:{json_digest([base, file_digest(DOCKERFILE)])[:16]}"
        if self._has(name):
            return name
        if (offline or _is_local(base)) and not self._has(base):
            raise Unusable(f"the image {base} is not on this machine")
        build = ["build", f"--build-arg=BASE={base}", f"--tag={name}", str(DOCKERFILE.parent)]
        built, complaint = self.ask(*build, timeout=SLOW)
        if not built:
            raise NoImage(complaint)
        return name

    def registry_digest(self, image: str) -> str | None:
        """The digest that the image's registry gives now, if it answers."""
        if _is_local(image) or not self.ask("pull", image, timeout=SLOW)[0]:
            return None
        template = "{{.Digest}}" if self.is_podman else "{{index .RepoDigests 0}}"
        found, text = self.ask("image", "inspect", f"--format={template}", image)
        return text.rpartition("@")[2] if found else None

    def _has(self, image: str) -> bool:
        return self.ask("image", "inspect", image)[0]


def engine_programs() -> Iterator[str]:
    chosen = os.environ.get("CUWHEELS_ENGINE")
    return filter(None, map(shutil.which, [chosen] if chosen else ["podman", "docker"]))


def connect(program: str) -> Engine:
    # `docker` may be Podman under another name.
    is_podman = "podman" in Engine(program).ask("--version")[1].lower()
    template = "{{.Host.Security.Rootless}}" if is_podman else "{{.SecurityOptions}}"
    answered, text = Engine(program).ask("info", f"--format={template}")
    if not answered:
        raise Unusable(text or f"{Path(program).name} does not answer")
    return Engine(program, is_podman, rootless=text == "true" or "name=rootless" in text)


def _is_local(image: str) -> bool:
    """Such a name belongs to an image that was built or imported here, and no registry has it."""
    return image.startswith("localhost/")

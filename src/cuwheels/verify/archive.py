"""The file name, METADATA, WHEEL and RECORD agree, and no file names the builder's machine."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import (
    InvalidWheelFilename,
    canonicalize_name,
    canonicalize_version,
    parse_wheel_filename,
)

from cuwheels.binary.wheel import Wheel, open_wheel
from cuwheels.cache import LAYOUT_VERSION
from cuwheels.diagnose.findings import Finding
from cuwheels.spec.record import RECORD_FILE
from cuwheels.verify.subject import Subject

# A build that is not isolated works in these folders of the builder's cache.
_LAYOUT = f"/{LAYOUT_VERSION}/".encode()
_CACHE_FOLDER = re.compile(_LAYOUT + rb"(work/[\w.-]+-(host|\d+)|installed/\w+-[0-9a-f]{16})/")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_BLOCK, _OVERLAP = 2**22, 4096


def check_archive(subject: Subject, cache_root: Path) -> Iterator[Finding]:
    with open_wheel(subject.path) as wheel:
        for problem in disagreements(subject, wheel):
            yield Finding("metadata", f"{subject.path.name}: {problem}.", subject.rebuild)
        yield from _check_contents(subject, wheel, bytes(cache_root) + _LAYOUT)
    for path, fault in subject.damaged.items():
        yield Finding("damaged", f"{subject.name}: {path} is damaged: {fault}.", subject.rebuild)
    for binary in subject.libraries:
        for entry in binary.outside_rpath:
            message = f"{subject.name}: {binary.path} looks for libraries in {entry}."
            yield Finding("path-leak", message, "Keep only RPATH entries under $ORIGIN.")


def disagreements(subject: Subject, wheel: Wheel) -> Iterator[str]:
    try:
        name, version, _, tags = parse_wheel_filename(subject.path.name)
    except InvalidWheelFilename:
        yield "this is not a wheel's file name"
        return
    folder_name, _, folder_version = wheel.dist_info.removesuffix(".dist-info").rpartition("-")
    claims = {
        "METADATA": (subject.name, subject.version),
        "the .dist-info folder": (folder_name, folder_version),
    }
    is_ours = subject.is_beside or f"{wheel.dist_info}/{RECORD_FILE}" in wheel.names
    if is_ours and (plan := subject.plan):
        planned = (plan.recipe.wheel_name, plan.version)
        claims["its plan"] = (subject.name, plan.pin.version) if subject.is_beside else planned
    for where, (other_name, other_version) in claims.items():
        same_version = canonicalize_version(other_version) == canonicalize_version(version)
        if canonicalize_name(other_name) != name or not same_version:
            yield f"the file name says {name} {version}, but {where} {other_name} {other_version}"
    if tags != subject.tags:
        listed = ", ".join(sorted(map(str, subject.tags))) or "no tag"
        yield f"the file name's tags are not those of WHEEL, which has {listed}"


def _check_contents(subject: Subject, wheel: Wheel, own_cache: bytes) -> Iterator[Finding]:
    recorded = wheel.record()
    problems = [f"{name} is in RECORD but is missing" for name in recorded.keys() - wheel.names]
    problems += [f"{name} is stored twice" for name, n in Counter(wheel.names).items() if n > 1]
    for name in wheel.names:
        if re.fullmatch(rf"{re.escape(wheel.dist_info)}/RECORD(\.jws|\.p7s)?", name):
            continue
        algorithm = "".join(recorded.get(name, [])).partition("=")[0]
        fingerprint, leaks = _read_through(wheel, name, algorithm, own_cache)
        if name not in recorded:
            problems.append(f"{name} is not in RECORD")
        elif recorded[name] != fingerprint:
            problems.append(f"{name} is not the file that RECORD describes")
        with wheel.archive.open(name) as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                message = f"{subject.name}: {name} is a Git LFS pointer, and not the file itself."
                fix = "Pin the sdist, or build a checkout that has the file with --source."
                yield Finding("contents", message, fix)
        if leaks:
            yield Finding(
                "path-leak",
                f"{subject.name}: {name} holds a path of the builder's machine.",
                "Build with --runner sandbox, or keep the build from writing that path.",
            )
    for problem in sorted(problems):
        yield Finding("metadata", f"{subject.path.name}: {problem}.", subject.rebuild)


def _read_through(
    wheel: Wheel, name: str, algorithm: str, own_cache: bytes
) -> tuple[list[str], bool]:
    """The file's hash and size as RECORD writes them, and whether it leaks a path."""
    digest = hashlib.new(algorithm if algorithm in ("sha384", "sha512") else "sha256")
    size, tail, leaks = 0, b"", False
    with wheel.archive.open(name) as file:
        while block := file.read(_BLOCK):
            digest.update(block)
            size += len(block)
            text = tail + block
            leaks = leaks or own_cache in text or bool(_CACHE_FOLDER.search(text))
            tail = block[-_OVERLAP:]
    encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return [f"{digest.name}={encoded}", str(size)], leaks

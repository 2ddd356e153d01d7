"""A wheel's name, METADATA, WHEEL and RECORD agree, and it holds what it should and no more."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from packaging.utils import (
    InvalidWheelFilename,
    canonicalize_name,
    canonicalize_version,
    parse_wheel_filename,
)

from cuwheels.cache import LAYOUT_VERSION
from cuwheels.check.distribution import Distribution, declared_tags
from cuwheels.check.target_env import TargetEnv
from cuwheels.model.findings import Code, Finding
from cuwheels.model.record import RECORD_FILE
from cuwheels.wheel.archive import Wheel, open_wheel

# A build that is not isolated works in these directories of the builder's cache.
_LAYOUT = f"/{LAYOUT_VERSION}/".encode()
_CACHE_DIR = re.compile(_LAYOUT + rb"(work/[\w.-]+-(host|\d+)|installed/\w+-[0-9a-f]{16})/")
# Files that only point to the real one: how each starts, what it is, and what to do.
_STAND_INS = {
    b"version https://git-lfs.github.com/spec/": (
        "a Git LFS pointer, and not the file itself",
        "Pin the sdist, or build a checkout that has the file with --source.",
    ),
    b"#!/bin/sh\nexec ${CUWHEELS_": (
        "the script through which cuwheels caches a tool, and not the tool itself",
        "Have the build copy the real one, such as $CUDA_HOME/bin/real/ptxas, or leave it out.",
    ),
}
_BLOCK = 2**22
_OVERLAP = 4096


def check_names(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    """Check a wheel's file name as an installer does."""
    with open_wheel(dist.path) as wheel:
        for problem in _disagreements(dist, wheel, is_strict=False):
            yield Finding(
                Code.METADATA, f"{dist.path.name}: {problem}.", "Restore the file's name."
            )


def check_contents(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    assert dist.plan
    for pattern in dist.plan.recipe.wheel.contents:
        if not any(fnmatchcase(name, pattern) for name in dist.files):
            fix = "Find in the log why it was not built."
            yield Finding(Code.CONTENTS, f"{dist.name} has no {pattern}.", fix)


def check_archive(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    with open_wheel(dist.path) as wheel:
        for problem in _disagreements(dist, wheel, is_strict=True):
            yield Finding(Code.METADATA, f"{dist.path.name}: {problem}.", env.fix_for(dist))
        yield from _check_files(dist, wheel, env)
    for path, fault in dist.damaged.items():
        yield Finding(Code.DAMAGED, f"{dist.name}: {path} is damaged: {fault}.", env.fix_for(dist))
    for binary in dist.libraries:
        for entry in binary.outside_rpath:
            message = f"{dist.name}: {binary.path} looks for libraries in {entry}."
            yield Finding(Code.PATH_LEAK, message, "Keep only RPATH entries under $ORIGIN.")


def _disagreements(dist: Distribution, wheel: Wheel, is_strict: bool) -> Iterator[str]:
    try:
        name, version, _, tags = parse_wheel_filename(dist.path.name)
    except InvalidWheelFilename:
        yield "this is not a wheel's file name"
        return
    dir_name, _, dir_version = wheel.dist_info.removesuffix(".dist-info").rpartition("-")
    claims = {
        "METADATA": (dist.name, dist.version),
        "the .dist-info directory": (dir_name, dir_version),
    }
    if not is_strict:  # installers read only the name from the directory
        claims["the .dist-info directory"] = dir_name, str(version)
    if dist.plan and dist.is_companion:
        claims["its plan"] = dist.name, dist.plan.pin.version
    elif dist.plan and f"{wheel.dist_info}/{RECORD_FILE}" in wheel.names:
        claims["its plan"] = dist.plan.recipe.wheel_name, dist.plan.version
    for where, (other_name, other_version) in claims.items():
        same_version = canonicalize_version(other_version) == canonicalize_version(version)
        if canonicalize_name(other_name) != name or not same_version:
            yield f"the file name says {name} {version}, but {where} {other_name} {other_version}"
    declared = declared_tags(wheel)
    if is_strict and tags != declared:
        listed = ", ".join(sorted(map(str, declared))) or "no tag"
        yield f"the file name's tags are not those of WHEEL, which has {listed}"


def _check_files(dist: Distribution, wheel: Wheel, env: TargetEnv) -> Iterator[Finding]:
    recorded = wheel.listed_files()
    cache_path = bytes(env.ctx.cache.root) + _LAYOUT
    problems = [f"{name} is in RECORD but is missing" for name in recorded.keys() - wheel.names]
    problems += [f"{name} is stored twice" for name, n in Counter(wheel.names).items() if n > 1]
    for name in wheel.names:
        if re.fullmatch(rf"{re.escape(wheel.dist_info)}/RECORD(\.jws|\.p7s)?", name):
            continue
        algorithm = "".join(recorded.get(name, [])).partition("=")[0]
        fingerprint, leaks = _read_through(wheel, name, algorithm, cache_path)
        if name not in recorded:
            problems.append(f"{name} is not in RECORD")
        elif recorded[name] != fingerprint:
            problems.append(f"{name} is not the file that RECORD describes")
        with wheel.archive.open(name) as file:
            head = file.read(max(map(len, _STAND_INS)))
        for start, (kind, fix) in _STAND_INS.items():
            if head.startswith(start):
                yield Finding(Code.CONTENTS, f"{dist.name}: {name} is {kind}.", fix)
        if leaks:
            yield Finding(
                Code.PATH_LEAK,
                f"{dist.name}: {name} holds a path of the builder's machine.",
                "Build with --runner sandbox, or keep the build from writing that path.",
            )
    for problem in sorted(problems):
        yield Finding(Code.METADATA, f"{dist.path.name}: {problem}.", env.fix_for(dist))


def _read_through(
    wheel: Wheel, name: str, algorithm: str, cache_path: bytes
) -> tuple[list[str], bool]:
    """The file's hash and size as RECORD writes them, and whether it leaks a path."""
    digest = hashlib.new(algorithm if algorithm in ("sha384", "sha512") else "sha256")
    size = 0
    tail = b""
    leaks = False
    with wheel.archive.open(name) as file:
        while block := file.read(_BLOCK):
            digest.update(block)
            size += len(block)
            text = tail + block
            leaks = leaks or cache_path in text or bool(_CACHE_DIR.search(text))
            tail = block[-_OVERLAP:]
    encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return [f"{digest.name}={encoded}", str(size)], leaks

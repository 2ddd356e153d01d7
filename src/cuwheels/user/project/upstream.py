"""Judging the wheel that a project's installer would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuwheels.check.distribution import read_wheel
from cuwheels.check.fit import why_unfit
from cuwheels.context import Context
from cuwheels.errors import FetchFailed
from cuwheels.fetch.http import download, local_path, project_files
from cuwheels.model.arch import Arch
from cuwheels.model.platforms import Platform
from cuwheels.model.pylock import PackageFile, ResolvedPackage
from cuwheels.model.stack import Stack
from cuwheels.util import atomic_path, file_digest


@dataclass(frozen=True)
class WheelFit:
    fault: str | None
    """Why it does not fit, in words that can follow "its wheel"."""
    has_libraries: bool
    has_cuda_sources: bool


def judge_wheel(
    package: ResolvedPackage,
    wheel: PackageFile,
    stack: Stack,
    python: str,
    platform: Platform,
    gpus: Sequence[Arch],
    ctx: Context,
) -> WheelFit:
    def judge() -> WheelFit:
        ctx.events.stage(f"check the wheel of {package.name}")
        dist = read_wheel(_stored(package, wheel, ctx))
        fault = why_unfit(dist, stack, python, platform, gpus)
        has_sources = any(name.endswith((".cu", ".cuh")) for name in dist.files)
        return WheelFit(fault, bool(dist.libraries), has_sources)

    if not wheel.sha256 and str(wheel.url).startswith("file:"):  # such a file can change
        return judge()
    setting = [stack.torch, stack.cuda, python, platform.name, list(map(str, gpus))]
    return ctx.cache.remembered(
        ["fit", wheel.sha256 or wheel.url, wheel.name, setting], WheelFit, judge
    )


def url_of(file: PackageFile, package: ResolvedPackage, ctx: Context) -> str:
    if file.url:
        return file.url
    ctx.require_network(file.name)
    for listed in project_files(package.name, None, package.index):
        if listed.filename == file.name:
            return listed.url
    raise FetchFailed(f"The index no longer has {file.name}.", "Lock the project again.")


def _stored(package: ResolvedPackage, wheel: PackageFile, ctx: Context) -> Path:
    if str(wheel.url).startswith("file:"):
        return local_path(str(wheel.url))
    path = ctx.cache.directory("upstream") / Path(wheel.name).name
    if path.exists() and file_digest(path) == wheel.sha256:
        return path
    ctx.require_network(wheel.name)
    with atomic_path(path) as partial:
        digest = download(url_of(wheel, package, ctx), partial, wheel.name, ctx.events)
        if wheel.sha256 not in (None, digest):
            raise FetchFailed(f"{wheel.name} does not have the listed hash.", "Run it again.")
    return path

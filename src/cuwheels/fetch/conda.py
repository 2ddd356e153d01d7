"""Solving and installing conda-forge packages, with no conda on the machine."""

import asyncio
import itertools
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import rattler
from rattler.install import InstallerReporter

from cuwheels.cache import has_files
from cuwheels.context import Context, Events
from cuwheels.errors import FetchFailed
from cuwheels.model.lock import CondaPackage
from cuwheels.model.platforms import Platform
from cuwheels.util import remove_tree

_NETWORK_FIX = "Check the network and your proxy and CA settings, or set CUWHEELS_CONDA_CHANNEL."


def solve(
    specs: Iterable[str], platform: Platform, glibc: str, ctx: Context
) -> tuple[CondaPackage, ...]:
    specs = list(specs)
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}.items()
    ]
    gateway = rattler.Gateway(cache_dir=ctx.cache.directory("conda-index"), client=_client())
    try:
        records = asyncio.run(
            rattler.solve(
                [_channel()],
                specs,
                gateway=gateway,
                platforms=[rattler.Subdir(platform.conda_subdir), "noarch"],
                virtual_packages=machine,
            )
        )
    except Exception as error:  # rattler's errors share no base class
        raise FetchFailed(
            f"Could not resolve {', '.join(specs)} on conda-forge: {error}",
            f"Check the versions in the stack. {_NETWORK_FIX}",
        ) from None
    return tuple(sorted(map(_locked, records), key=lambda package: package.name))


def install(
    packages: Iterable[CondaPackage], prefix: Path, container_path: Path, ctx: Context
) -> None:
    """Fill `prefix` so that it works when it is mounted at `container_path`."""
    packages = list(packages)
    for package in packages:
        if not _is_whole(_cached(package, ctx)):
            ctx.require_network(f"The package {package.name}")
            remove_tree(_cached(package, ctx))
    try:
        asyncio.run(
            rattler.install(
                [_record(package) for package in packages],
                prefix,
                cache_dir=ctx.cache.directory("conda"),
                alternative_target_prefix=container_path,
                execute_link_scripts=False,
                show_progress=False,
                reporter=_Downloads(ctx.events),  # type: ignore[abstract]  # the rest do nothing
                client=_client(),
            )
        )
    except Exception as error:
        raise FetchFailed(f"Could not install from conda-forge: {error}", _NETWORK_FIX) from None


def unpacked(package: CondaPackage, ctx: Context) -> Path:
    """A package's own files, with the `info` directory that no prefix gets."""
    if not _is_whole(_cached(package, ctx)):
        with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as prefix:
            install([package], Path(prefix), Path(prefix), ctx)
    return _cached(package, ctx)


def _cached(package: CondaPackage, ctx: Context) -> Path:
    return ctx.cache.directory("conda") / f"{package.name}-{package.version}-{package.build}"


class _Downloads(InstallerReporter):
    """Adds up the downloads that rattler runs in parallel."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._numbers = itertools.count()
        self._sizes: dict[int, tuple[int, int]] = {}

    def on_download_start(self, cache_entry: int) -> int:
        return next(self._numbers)

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._sizes[download_idx] = progress, total or progress
        done, size = map(sum, zip(*list(self._sizes.values()), strict=True))
        self._events.download("conda packages", done, size)


def _is_whole(download: Path) -> bool:
    """Whether a download has all its files. rattler would link a damaged one as it is."""
    try:
        paths = json.loads((download / "info/paths.json").read_bytes())["paths"]
    except (OSError, ValueError):
        return False
    files = (p for p in paths if p["path_type"] == "hardlink" and "size_in_bytes" in p)
    return has_files(download, {path["_path"]: path["size_in_bytes"] for path in files})


def _channel() -> rattler.Channel:
    return rattler.Channel(os.environ.get("CUWHEELS_CONDA_CHANNEL") or "conda-forge")


def _client() -> rattler.Client:
    return rattler.Client.from_config(rattler.Config.load_from_default_locations("cuwheels"))


def _locked(record: rattler.RepoDataRecord) -> CondaPackage:
    return CondaPackage.model_validate(
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "build": str(record.build),
            "subdir": record.subdir,
            "archive": "conda" if record.file_name.endswith(".conda") else "tar.bz2",
            "sha256": (record.sha256 or b"").hex(),
        }
    )


def _record(package: CondaPackage) -> rattler.RepoDataRecord:
    file_name = f"{package.name}-{package.version}-{package.build}.{package.archive}"
    channel = _channel().base_url.rstrip("/")
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString(package.build),
        0,
        package.subdir,
        sha256=bytes.fromhex(package.sha256),
    )
    return rattler.RepoDataRecord(
        record, file_name, f"{channel}/{package.subdir}/{file_name}", channel
    )

"""Rebuilding after an edit, straight into an environment, with no check and no wheel kept."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from cuwheels.build import BuildOptions, building_in, finish, start_build
from cuwheels.compiler.layer import compile_layer, run_package_build
from cuwheels.compiler.replay import Recording, digests_of, record, replay, with_new_libraries
from cuwheels.compiler.server import StepServer, StepStats
from cuwheels.compiler.wrapper.call_log import LOG_VARIABLE
from cuwheels.context import Context
from cuwheels.files import json_digest, remove_tree, write_atomically
from cuwheels.resolve import Build
from cuwheels.runners.workspace import Workspace
from cuwheels.userenv.environment import UserEnv, install_with_uv

RECORDING = "recording.json"


def build_into(user: UserEnv, build: Build, options: BuildOptions, ctx: Context) -> StepStats:
    ctx = replace(ctx, cache=replace(ctx.cache, counts_files=False))
    plan, runner = build.plan, start_build(build, options, ctx)
    with (
        _kept_between_builds(build, runner.name, ctx) as kept,
        building_in(build, runner, options, ctx) as workspace,
    ):
        files = digests_of(workspace.host_path("work") / "src")
        with compile_layer(plan, workspace, ctx, options.use_cache) as (wrapped, server):
            raw = _replayed(build, files, kept, wrapped, ctx) if options.use_cache else None
            raw = raw or _recorded(build, files, kept, wrapped, server, ctx)
        wheels = finish(raw, build, workspace, ctx, deflate=False)
        ctx.events.stage(f"install into {user.executable}")
        install_with_uv(user, wheels, ctx)  # pip alone would take longer than all the rest
    return server.stats


@contextmanager
def _kept_between_builds(build: Build, runner: str, ctx: Context) -> Iterator[Path]:
    """The directory for the last build of this tree that differed in nothing but its files."""
    plan, locks = build.plan, build.locks
    settings = plan.recipe.model_copy(update={"pin": ()}), plan.recipe_file.scripts, plan.targets
    inputs = repr((settings, plan.pin.version, build.extra_sources, locks.base))
    tools = locks.toolchain.model_dump(), locks.recipe.model_dump()
    key = json_digest([str(plan.source.directory), runner, inputs, tools])
    directory = ctx.cache.directory("quick") / f"{plan.name}-{key[:16]}"
    with FileLock(f"{directory}.lock"):
        yield directory


def _recorded(
    build: Build,
    files: dict[str, str],
    kept: Path,
    workspace: Workspace,
    server: StepServer,
    ctx: Context,
) -> list[Path]:
    """Run the package's own build, and keep it if the next one could be a replay."""
    work, log = workspace.host_path("work"), "calls.jsonl"
    logging = workspace.with_env({LOG_VARIABLE: str(workspace.container_path("work") / log)})
    raw = run_package_build(build.plan, logging, server, ctx.events, probes=False)
    if not (recording := record(files, work / log, raw, workspace)):
        return raw
    remove_tree(kept)
    kept.mkdir()
    for name in ("src", "raw"):
        (work / name).rename(kept / name)
    _save(recording, kept)
    return [kept / "raw" / path.name for path in raw]


def _replayed(
    build: Build, files: dict[str, str], kept: Path, workspace: Workspace, ctx: Context
) -> list[Path] | None:
    """Bring the kept build up to date with the workspace's source, if compilers alone can."""
    work, recording = workspace.host_path("work"), _read(kept)
    if not recording or (calls := recording.calls_for(files, workspace)) is None:
        return None
    edited = recording.edited(files)
    if not all((kept / "src" / name).resolve().is_relative_to(kept.resolve()) for name in edited):
        return None  # the build has left a link there
    ctx.events.stage("compile what was edited")
    # Until the calls have passed, these count as edited, even if the edit is taken back.
    recording.files |= dict.fromkeys(edited, "")
    _save(recording, kept)
    for name in edited:
        (work / "src" / name).replace(kept / "src" / name)
    remove_tree(work / "src")
    (kept / "src").rename(work / "src")
    try:
        replay(f"The build of {build.plan.name}", calls, workspace)
    except BaseException:
        shutil.copytree(work / "src", kept / "src", symlinks=True)  # --shell still needs its own
        raise
    (work / "src").rename(kept / "src")
    recording.files = files
    _save(recording, kept)
    return [with_new_libraries(next(kept.glob("raw/*.whl")), recording, kept / "src", work / "raw")]


def _save(recording: Recording, kept: Path) -> None:
    write_atomically(kept / RECORDING, recording.model_dump_json().encode())


def _read(kept: Path) -> Recording | None:
    with suppress(OSError, ValueError):
        recording = Recording.model_validate_json((kept / RECORDING).read_bytes())
        needed = (kept / "src" / name for name in (*recording.files, *recording.outputs))
        if all(map(Path.exists, needed)) and any(kept.glob("raw/*.whl")):  # a purge may take some
            return recording
    return None

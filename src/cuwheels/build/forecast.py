"""What a build would still have to download and compile, judged without doing either."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from packaging.version import Version
from pydantic import BaseModel

from cuwheels.compiler.step_cache import entry_name
from cuwheels.context import Context
from cuwheels.envs.toolkit import has_toolkit
from cuwheels.model.facts import cuda_in_name
from cuwheels.model.report import DEVICE_TOOLS, StepRun
from cuwheels.model.requirement import Location
from cuwheels.plan.lock_store import LockStore
from cuwheels.plan.plan import Plan
from cuwheels.util import json_digest, without_logins, write_atomically

# Locks hold no sizes. These are the sums for the default stack, as its indexes give them.
TOOLCHAIN_BYTES = 1_280_000_000
TORCH_BYTES = 2_790_000_000


class _Steps(BaseModel):
    format: Literal[1] = 1
    keys: dict[str, dict[str, str]] = {}
    """By target, and then by source file."""


def source_of(plan: Plan) -> str:
    pin = plan.pin
    directory = plan.source.directory
    if directory and pin.commit:
        return f"{directory}, at commit {pin.commit[:9]}"
    if directory:
        return f"{directory}, as it is now"
    if pin.url:
        place = Location("archive", pin.url).public.url
    elif pin.sdist_sha256:
        place = f"the sdist of {plan.recipe.project} {pin.version}"
    else:
        place = f"{without_logins(pin.git or '')} at {pin.tag or pin.commit}"
    return f"{place}, in {pin.subdirectory}" if pin.subdirectory else place


def downloads_of(plan: Plan, ctx: Context) -> dict[str, int]:
    """About how many bytes, for each of the large things that the cache lacks."""
    store = LockStore(plan.stack_file, plan.platform, plan.recipe_file)
    lock = store.read_or_inherit(plan.platform.toolchain_lock)
    lacking = {}
    if not (lock and has_toolkit(lock, ctx)):
        lacking["gcc and CUDA"] = TOOLCHAIN_BYTES
    tag = cuda_in_name(plan.stack.torch_index or "")
    local = Version(plan.stack.torch).local or (tag and f"cu{tag.replace('.', '')}")
    version = "+".join(filter(None, [Version(plan.stack.torch).public, local]))
    torch = f"lib/python{plan.python}/site-packages/torch-{version}.dist-info"
    roles = {"python": "torch"}
    if plan.platform.is_cross:
        roles["target"] = f"torch for {plan.platform.name}"
    installed = ctx.cache.directory("installed")
    for role, name in roles.items():
        if not (plan.stack.torch_recipe or any(installed.glob(f"{role}-*/{torch}"))):
            lacking[name] = TORCH_BYTES
    return lacking


def cached_steps(plan: Plan, ctx: Context) -> int:
    """How many steps of earlier builds of this source, for these targets, are still cached.

    Only the preprocessor could tell that this build will ask for the very same ones.
    """
    by_target = _read(_path(plan, ctx)).keys
    directory = ctx.cache.directory("steps")
    names = plan.virtual_targets | {target.sm for target in plan.compiled}
    keys = (key for name in names for key in by_target.get(name, {}).values())
    return sum((directory / entry_name(key)).exists() for key in keys)


def remember_steps(plan: Plan, runs: Iterable[StepRun], ctx: Context) -> None:
    path = _path(plan, ctx)
    steps = _read(path)
    for run in runs:
        if run.key and run.tool in DEVICE_TOOLS:
            steps.keys.setdefault(run.target, {})[run.source] = run.key
    with suppress(OSError):
        write_atomically(path, steps.model_dump_json().encode())


def _path(plan: Plan, ctx: Context) -> Path:
    stack = plan.stack
    source = plan.pin.sdist_sha256 or plan.pin.identity
    inputs = [source, plan.variant, stack.cuda, stack.gcc, repr(plan.patches)]
    name = f"{plan.name}{plan.platform.suffix}-{json_digest(inputs)[:16]}.json"
    return ctx.cache.directory("compiled") / name


def _read(path: Path) -> _Steps:
    with suppress(OSError, ValueError):
        return _Steps.model_validate_json(path.read_bytes())
    return _Steps()

"""The packages' requirements can be met together, with torch left in place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.check.distribution import Distribution
from cuwheels.check.stack_target import StackTarget
from cuwheels.check.target_env import TargetEnv, is_met
from cuwheels.check.user_target import UserTarget
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.findings import Code, Finding


def check_requirements(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    for requirement, version in unmet_requirements(dist, env):
        name = canonicalize_name(requirement.name)
        message = f"{dist.name} requires {requirement}"
        if isinstance(env, UserTarget):
            fix = env.fix_for(dist)
        else:
            fix = f"Use a {dist.name} that was built for {name} {version}."
        if version and dist.is_installed:  # only a warning, since loading it is checked by itself
            yield Finding(
                Code.VERSION_CONFLICT, f"{message}, but {version} is installed.", fix, "warning"
            )
        elif any(other.name == name for other in env.added):
            yield Finding(Code.VERSION_CONFLICT, f"{message}, but this set has {version}.", fix)
        elif version and comes_with_torch(name):
            message += f", so installing it replaces {name} {version}."
            yield Finding(Code.REPLACES_TORCH, message, fix)


def check_torch_pins(torch: Distribution, env: TargetEnv) -> Iterator[Finding]:
    """Check that the triton and the CUDA libraries beside an installed torch are its own."""
    for requirement, version in unmet_requirements(torch, env):
        name = canonicalize_name(requirement.name)
        if comes_with_torch(name) and (version or name == "triton"):
            pin = f"{name}{requirement.specifier}"
            found = "it is not installed"
            if version:
                found = f"{version} is installed"
            message = f"torch {torch.version} requires {pin}, but {found}."
            # torch.compile calls triton's internals, while NVIDIA's libraries keep their interface.
            is_error = version and name == "triton" and not _is_same_release(requirement, version)
            severity: Literal["error", "warning"] = "error" if is_error else "warning"
            yield Finding(Code.VERSION_CONFLICT, message, f'Run `pip install "{pin}"`.', severity)


def _is_same_release(requirement: Requirement, version: str) -> bool:
    release = version.split(".")[:2]
    return any(each.version.split(".")[:2] == release for each in requirement.specifier)


def check_together(dists: Sequence[Distribution], env: StackTarget) -> Iterator[Finding]:
    """Check wheels that are to be installed as one set on a stack."""
    for name, count in Counter(dist.name for dist in dists).items():
        if count > 1:
            message = f"Two of the wheels are {name}, so they cannot be installed together."
            yield Finding(Code.VERSION_CONFLICT, message, "Verify them one at a time.")
    for dist in dists:
        pinned = None
        if comes_with_torch(dist.name):
            pinned = env.packages.get(dist.name)
        if pinned and not is_met(Requirement(f"{dist.name}=={pinned}"), dist.version):
            torch = env.packages.get("torch")
            message = f"torch {torch} needs {dist.name} {pinned}, not {dist.version}."
            yield Finding(Code.REPLACES_TORCH, message, f"Build {dist.name} {pinned}.")
        yield from check_requirements(dist, env)
    yield from env.problems


def unmet_requirements(
    dist: Distribution, env: TargetEnv
) -> Iterator[tuple[Requirement, str | None]]:
    """Yield each requirement that is not met, with the installed version if there is one."""
    for requirement in dist.requirements_on(env.python, env.machine):
        version = env.versions.get(canonicalize_name(requirement.name))
        if not is_met(requirement, version):
            yield requirement, version

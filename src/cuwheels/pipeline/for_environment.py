"""Building for the torch that a user already has, and installing beside it."""

from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import fail_on_errors
from cuwheels.errors import BadInput
from cuwheels.events import Events
from cuwheels.finish.record import installed_torch
from cuwheels.inputs import pypi
from cuwheels.inputs.environment import Environment
from cuwheels.inputs.locking import Locker
from cuwheels.pipeline.prepare import new_log
from cuwheels.plan import Plan
from cuwheels.run.workspace import work_folder
from cuwheels.spec.catalog import DEFAULT_STACK, StackFile, load_stack, stack_names
from cuwheels.spec.facts import release_of
from cuwheels.spec.feasibility import cuda_in_name
from cuwheels.spec.folders import user_folder
from cuwheels.spec.new_stack import new_stack, stack_name
from cuwheels.spec.record import TorchBuild
from cuwheels.spec.stack import Stack
from cuwheels.verify.checks import verify_in_environment
from cuwheels.verify.requirements import comes_with_torch
from cuwheels.verify.subject import read_subject


def torch_of(environment: Environment) -> TorchBuild:
    folder = environment.torch_folder
    if folder is None or not (folder / "version.py").exists():
        raise BadInput(f"{environment.executable} has no torch.", "Install torch there first.")
    torch = installed_torch(folder.parent)
    if torch.cuda is None:
        raise BadInput(
            f"torch {torch.version} in {environment.executable} is not a CUDA build.",
            "Install a CUDA build of torch there; `cuwheels matrix` lists them.",
        )
    return torch


def suits(stack: Stack, torch: TorchBuild) -> bool:
    """Extensions fit any build of the same torch version with the same CUDA major."""
    same_version = Version(stack.torch).public == Version(torch.version).public
    return same_version and stack.cuda_release[0] == Version(torch.cuda or "0").major


def stack_for_environment(environment: Environment) -> StackFile:
    """A stack that exists, or else a new one whose file is not yet written."""
    torch = torch_of(environment)
    assert torch.cuda
    listed = Version(environment.packages.get("torch", torch.version))
    for stack_file in map(load_stack, stack_names()):
        if suits(stack_file.stack, torch) and _takes(stack_file.stack, listed):
            return stack_file
    if listed.local and not cuda_in_name(listed.local):
        raise BadInput(
            f"torch {listed} is a build that no public index has.",
            "Make a stack with `cuwheels lock --torch WHEEL --cuda V`, and pass it as --stack.",
        )
    default = load_stack(DEFAULT_STACK).stack
    same_major = default.cuda_release[0] == Version(torch.cuda).major
    cuda = default.cuda if same_major else release_of(torch.cuda)
    stack = new_stack([str(listed)], cuda, [environment.python])
    name = stack_name(stack) + (f"-{listed.local}" if listed.local else "")
    return StackFile(user_folder("stacks") / f"{name}.toml", stack)


def check_in(
    environment: Environment, wheels: list[Path], plan: Plan, cache: Cache, events: Events
) -> None:
    events.stage(f"verify with {environment.executable}")
    subjects, log = [read_subject(wheel, plan) for wheel in wheels], new_log("verify", cache)
    locked = Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)
    with work_folder("verify", True, cache, events) as work:
        spare = work / "dependencies"
        if dependencies := locked.recipe.pypi["check"]:
            pypi.install(
                dependencies, environment.executable, cache, spare, locked.base.torch_source
            )
        findings = verify_in_environment(subjects, environment, spare, work, log, cache)
    fail_on_errors(findings, f"{wheels[0].name} works on its stack, but not in that environment.")


def install_in(environment: Environment, wheels: list[Path], cache: Cache) -> None:
    """With the environment's own installer, holding torch and all that comes with it."""
    names = [str(parse_wheel_filename(wheel.name)[0]) for wheel in wheels]
    packages = environment.packages.items()
    keep = [f"{n}=={version}" for n, version in packages if comes_with_torch(n) and n not in names]
    paths, python = [wheel.absolute() for wheel in wheels], environment.executable
    if environment.uses_pip:
        pypi.install_with_pip(paths, python, keep)
    else:
        pypi.install_for_user(paths, names, environment, keep, cache)


def _takes(stack: Stack, torch: Version) -> bool:
    """A wheel pins its torch's local tag, so the stack has to take torch from the same place."""
    if stack.torch_recipe:
        return torch.local == stack.cuda_tag
    named = cuda_in_name(f"{stack.torch} {stack.torch_index or ''}")
    return (
        Version(stack.torch) == torch if stack.torch_wheels else named == cuda_in_name(str(torch))
    )

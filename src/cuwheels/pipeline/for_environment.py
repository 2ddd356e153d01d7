"""Building for the torch that a user already has, and installing beside it."""

from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.binary.elf import read_file
from cuwheels.cache import Cache
from cuwheels.diagnose.findings import fail_on_errors
from cuwheels.doctor.loader import loader_of
from cuwheels.doctor.running import probing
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
from cuwheels.verify.checks import files_of, smoke_test_in
from cuwheels.verify.linking import check_linking
from cuwheels.verify.requirements import comes_with_torch
from cuwheels.verify.subject import Subject, read_subject
from cuwheels.verify.verdict import Verdict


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
) -> Verdict:
    events.stage(f"verify with {environment.executable}")
    subjects, log = [read_subject(wheel, plan) for wheel in wheels], new_log("verify", cache)
    locked = Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)
    with work_folder("verify", True, cache, events) as work:
        spare = work / "dependencies"
        if dependencies := locked.recipe.pypi["check"]:
            pypi.install(
                dependencies, environment.executable, cache, spare, locked.base.torch_source
            )
        verdict = smoke_test_in(subjects, environment, spare, work, log, cache)
        _check_linking_in(environment, subjects, spare, verdict)
    outcome = f"{wheels[0].name} works on its stack, but not in that environment."
    fail_on_errors(verdict.findings, outcome)
    return verdict


def _check_linking_in(
    environment: Environment, subjects: list[Subject], spare: Path, verdict: Verdict
) -> None:
    """The libraries in `spare` count as installed, where the environment has none of its own."""
    folder = environment.site_packages
    lacking = {folder / path.relative_to(spare): path for path in spare.rglob("*.so*")}
    files = {at: b for at, path in lacking.items() if not at.exists() and (b := read_file(path))}
    files |= files_of(subjects, folder)
    with probing(environment) as probe:
        loaded = probe.loaded
    if not loaded and (torch := environment.torch_folder):
        # torch does not import, which the smoke test reports. Its symbols may still say why.
        loaded = [*torch.glob("lib/*.so*"), *torch.parent.glob("nvidia/*/lib/*.so*")]
    loader = loader_of(environment.executable, loaded, files)
    everything = [*sorted(folder.rglob("*.so*")), *files]
    for subject in subjects:
        verdict.add("linking", subject.name, check_linking(subject, loader, folder, everything))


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

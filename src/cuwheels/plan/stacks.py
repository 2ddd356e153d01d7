"""Making a new stack, and finding the one that suits a user's torch or driver."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch
from cuwheels.model.base import validate
from cuwheels.model.facts import (
    cuda_in_name,
    cuda_on_pypi,
    known_toolkit,
    matching_pairings,
    minimum_driver,
    miscompiles_of_toolkit,
    release_of,
    torch_index,
)
from cuwheels.model.platforms import HOST_PLATFORM, PRIMARY_PLATFORM, Platform
from cuwheels.model.record import TorchBuild
from cuwheels.model.stack import PlatformTable, Stack, check_stack, why_not_compiled
from cuwheels.plan.catalog import DEFAULT_STACK, StackFile, load_stack, stack_names, user_dir
from cuwheels.wheel.archive import refuse_browser_name


def new_stack(
    torch: Sequence[str],
    cuda: str | None,
    pythons: Sequence[str] = (),
    index: str | None = None,
    gpus: Sequence[Arch] = (),
    gcc: str | None = None,
    platforms: Sequence[Platform] = (HOST_PLATFORM,),
) -> Stack:
    """Make a stack, or raise if it cannot work. `torch` is a version, or wheel files and URLs."""
    default = load_stack(DEFAULT_STACK).stack
    fields: dict[str, object] = {"format": 1, "gpus": "8.0"}
    if all(map(is_wheel, torch)):
        versions, wheel_pythons = zip(*map(_wheel_facts, torch), strict=True)
        if len(set(versions)) > 1:
            raise BadInput("The torch wheels have different versions.", "Give one torch.")
        fields["torch"] = versions[0]
        fields["torch-wheels"] = [w if "://" in w else str(Path(w).absolute()) for w in torch]
        fields["pythons"] = pythons or list(dict.fromkeys(wheel_pythons))
    else:
        fields |= {"torch": _one_version(torch), "pythons": pythons or default.pythons[:1]}
    version = Version(str(fields["torch"]))
    cuda = cuda or cuda_in_name(index or "") or _toolkit_for(cuda_of_release(version))
    fields |= {"cuda": cuda, "torch-index": index}
    stack = validate("The new stack", fields, Stack)

    # 2.12.0+cu126 and nightlies are only on PyTorch's own indexes.
    nightly = Version(stack.torch).is_devrelease
    torchs_cuda = cuda_in_name(stack.torch)
    if not index and not stack.torch_wheels and (nightly or torchs_cuda):
        fields["torch-index"] = torch_index(torchs_cuda or cuda, nightly)
    toolkit = known_toolkit(cuda)
    for gpu in gpus:
        reason = why_not_compiled(gpu, stack, toolkit)
        if reason:
            fix = "Choose another --cuda."
            raise BadInput(f"The stack cannot serve those GPUs: {reason}.", fix)
    usual_gpus = [gpu for gpu in default.gpus if not why_not_compiled(gpu, stack, toolkit)]
    usual_gcc = int(default.gcc)
    if toolkit:
        usual_gcc = min(usual_gcc, toolkit.newest_gcc)
    fields |= {"gpus": usual_gpus, "gcc": str(usual_gcc)}
    fields |= _for_platforms({"gpus": gpus, "gcc": gcc}, platforms)
    stack = validate("The new stack", fields, Stack)
    check_stack(stack, stack.pythons, toolkit)
    return stack


def _for_platforms(choices: dict[str, object], platforms: Sequence[Platform]) -> dict[str, object]:
    """The fields of a stack that apply a user's choices on these platforms."""
    given = {key: value for key, value in choices.items() if value}
    tables = {each.name: given for each in platforms if given and each != PRIMARY_PLATFORM}
    return (given if PRIMARY_PLATFORM in platforms else {}) | {"platform": tables}


def stack_name(stack: Stack) -> str:
    return f"torch{Version(stack.torch).public}-{stack.cuda_tag}"


def as_toml(stack: Stack) -> str:
    fields = _fields_of(stack)
    if stack.platform:
        fields["platform"] = {name: _fields_of(table) for name, table in stack.platform.items()}
    return tomli_w.dumps(fields)


def _fields_of(table: Stack | PlatformTable) -> dict[str, object]:
    fields = table.model_dump(exclude={"gpus", "platform"}, exclude_defaults=True)
    if table.gpus:
        fields["gpus"] = " ".join(map(str, table.gpus))
    return fields


def _wheel_facts(location: str) -> tuple[str, str]:
    """The torch version and the Python that a wheel's name gives."""
    path = Path(location)
    if "://" in location:
        path = Path(Path(unquote(urlsplit(location).path)).name)
    refuse_browser_name(path)
    file_name = path.name
    try:
        name, version, _, tags = parse_wheel_filename(file_name)
    except InvalidWheelFilename:
        name = None
    if name != "torch":
        raise BadInput(f"{file_name} is not named like a torch wheel.", "Keep its original name.")
    return str(version), "3." + min(tag.abi for tag in tags).removeprefix("cp3")


def is_wheel(text: str) -> bool:
    return text.endswith(".whl") or "://" in text


def parse_torch(text: str) -> Version:
    return Version(_one_version([text]))


def _one_version(torch: Sequence[str]) -> str:
    try:
        (version,) = map(Version, torch)
    except (InvalidVersion, ValueError):
        raise BadInput(
            f"--torch {' '.join(torch)} is neither one version nor a list of wheels.",
            "Give a version such as 2.13.0, or wheel files or URLs.",
        ) from None
    # Wheels are tagged with this text, so 2.13 has to become 2.13.0.
    if str(version) == f"{version.major}.{version.minor}":
        return f"{version}.0"
    return str(version)


def place_stack(stack: Stack, chosen: str | None) -> StackFile:
    """Choose the file of a new stack. It never replaces another."""
    name = chosen or stack_name(stack)
    is_path = name.endswith(".toml")
    if is_path:
        path = Path(name).absolute()
    else:
        path = user_dir("stacks") / f"{name}.toml"
    if not (path.exists() or (not is_path and name in stack_names())):
        return StackFile(path, stack)
    existing = load_stack(name)
    if existing.stack != stack:
        raise BadInput(
            f"{existing.path} is already a stack, with other settings.",
            f"Use it with --stack {name} and no --torch, or name the new one with --stack.",
        )
    return existing


def suits_torch(stack: Stack, torch: TorchBuild) -> bool:
    """Whether the stack's wheels fit this torch: the same version and CUDA major will do."""
    same_version = Version(stack.torch).public == Version(torch.version).public
    return same_version and stack.cuda_release[0] == Version(torch.cuda or "0").major


def stack_for_user(user: UserEnv) -> StackFile:
    torch = cuda_torch_of(user)
    assert torch.cuda
    listed = Version(user.packages.get("torch", torch.version))
    return stack_for_torch(listed, torch.cuda, user.python)


def cuda_torch_of(user: UserEnv) -> TorchBuild:
    """Return the environment's torch. If that has no CUDA, the error names the build that has."""
    torch = user.torch()
    version = Version(torch.version).public
    cuda = cuda_on_pypi(version)
    if torch.cuda or not cuda:
        return user.cuda_torch()
    twin = stack_for_torch(Version(version), cuda, user.python)
    build = f"pass `--stack {twin.name} --python {user.python}` in place of --env"
    if not twin.path.exists():
        build = f"run `cuwheels lock --torch {version} --cuda {twin.stack.cuda}`, and {build}"
    raise BadInput(
        f"torch {torch.version} in {user.executable} is not a CUDA build. "
        f"Its twin on PyPI is for CUDA {cuda}.",
        f"To build for the twin, {build}. "
        f"To have it there, run `pip install --force-reinstall torch=={version}`.",
    )


def stack_for_torch(listed: Version, torchs_cuda: str, python: str) -> StackFile:
    """A stack that exists, or else a new one whose file is not yet written.

    A toolkit with a known miscompile is taken only if no sound one serves the same torch and GPUs.
    `listed` is torch's version as its index gives it, with a local tag unless that is PyPI.
    """
    torch = TorchBuild(version=str(listed), cuda=torchs_cuda, commit=None)
    default = load_stack(DEFAULT_STACK).stack
    same_major = default.cuda_release[0] == Version(torchs_cuda).major
    for stack_file in sorted(map(load_stack, stack_names()), key=_has_miscompile):
        stack = stack_file.stack
        has_alternative = same_major and not (stack.torch_wheels or stack.torch_recipe)
        is_avoided = has_alternative and _has_miscompile(stack_file)
        if suits_torch(stack, torch) and _takes_same_torch(stack, listed) and not is_avoided:
            return stack_file
    if listed.local and not cuda_in_name(listed.local):
        raise BadInput(
            f"torch {listed} is a build that no public index has.",
            "Make a stack with `cuwheels lock --torch WHEEL --cuda V`, and pass it as --stack.",
        )
    return _unsaved_stack(listed, _toolkit_for(torchs_cuda), python)


def _toolkit_for(torchs_cuda: str) -> str:
    """The default stack's toolkit if torch can take it, since the two then share kernels."""
    default = load_stack(DEFAULT_STACK).stack
    if default.cuda_release[0] == Version(torchs_cuda).major:
        return default.cuda
    return release_of(torchs_cuda)


def stack_for_toolkit(torchs_cuda: str) -> StackFile:
    """A stack whose compilers suit any torch for that CUDA, if possible one that is locked."""
    major = Version(torchs_cuda).major
    included = map(load_stack, [DEFAULT_STACK, *stack_names()])
    suited = [each for each in included if each.stack.cuda_release[0] == major]
    if not suited:
        raise BadInput(f"No stack has an nvcc for CUDA {major}.", "Install one, and set CUDA_HOME.")
    return min(suited, key=lambda each: not each.path.with_suffix(".lock").exists())


def stack_for_versions(torch: str | None, cuda: str | None, python: str | None) -> StackFile:
    """The stack for --torch and --cuda: one that exists, or else one that is not yet written."""
    default = load_stack(DEFAULT_STACK).stack
    version = parse_torch(torch or default.torch)
    python = python or default.pythons[0]
    if not cuda:
        return stack_for_torch(version, cuda_of_release(version), python)
    cuda = cuda_in_name(cuda) or cuda.strip()
    if cuda in ("12", "13"):
        version = _build_for_cuda(version, cuda)
        return stack_for_torch(version, cuda_of_release(version), python)
    if not re.fullmatch(r"1[23]\.\d+(\.\d+)?", cuda):
        raise BadInput(f"Cannot build with CUDA '{cuda}'.", "Give 12 or later, as in 12.8 or 13.3.")
    version = _build_for_cuda(version, cuda)
    for stack_file in map(load_stack, stack_names()):
        stack = stack_file.stack
        has_torch = Version(stack.torch).public == version.public
        has_cuda = cuda in (stack.cuda, release_of(stack.cuda))
        if has_torch and has_cuda and not stack.torch_recipe and _takes_same_torch(stack, version):
            return stack_file
    return _unsaved_stack(version, cuda, python)


def cuda_of_release(torch: Version) -> str:
    """The CUDA that a torch is built with, by its local tag or else on PyPI."""
    if torch.local:
        cuda = cuda_in_name(torch.local)
    else:
        cuda = None if torch.is_devrelease else cuda_on_pypi(str(torch))
    if not cuda:
        raise BadInput(
            f"It is not known which CUDA torch {torch} is built with.",
            "Name that too, as in --cuda 13.0. `cuwheels matrix` lists the known builds.",
        )
    return cuda


def _build_for_cuda(torch: Version, cuda: str) -> Version:
    """Take PyPI's torch if it is for that major version of CUDA, or else PyTorch's own build."""
    major = cuda.partition(".")[0]
    builds = matching_pairings(torch.public, major, None, None)
    if torch.local or torch.is_devrelease or not builds or any(each.on_pypi for each in builds):
        return torch
    build = next((each for each in builds if each.cuda == release_of(cuda)), builds[-1])
    return Version(f"{torch}+cu{build.cuda.replace('.', '')}")


def _unsaved_stack(torch: Version, cuda: str, python: str) -> StackFile:
    stack = new_stack([str(torch)], cuda, [python])
    name = stack_name(stack)
    on_pypi = cuda_on_pypi(torch.public) or cuda
    is_distinct = torch.local == stack.cuda_tag and on_pypi[:2] != cuda[:2]
    if torch.local and not is_distinct:  # PyPI's torch could have a stack of that name
        name += f"-{torch.local}"
    return StackFile(user_dir("stacks") / f"{name}.toml", stack)


def _has_miscompile(stack_file: StackFile) -> bool:
    return bool(miscompiles_of_toolkit(stack_file.stack.cuda, stack_file.stack.gpus))


def stack_for_driver(usual: StackFile, driver: int) -> StackFile:
    """`usual` if the driver runs its wheels, or else one with the same torch for an older CUDA."""
    stack = usual.stack
    if driver >= (minimum_driver(stack.cuda) or 0):
        return usual
    builds = matching_pairings(stack.torch, None, None, driver)
    if not builds:
        raise _too_old(usual, driver)
    cuda = builds[-1].cuda
    if builds[-1].on_pypi:
        local = ""
    else:
        local = f"+cu{cuda.replace('.', '')}"
    return stack_for_torch(Version(Version(stack.torch).public + local), cuda, stack.pythons[0])


def refuse_old_driver(stack_file: StackFile, driver: int) -> None:
    if driver < (minimum_driver(stack_file.stack.cuda) or 0):
        raise _too_old(stack_file, driver)


def _too_old(stack_file: StackFile, driver: int) -> BadInput:
    stack = stack_file.stack
    fix = f"`cuwheels matrix --driver {driver}` lists what it can run."
    builds = matching_pairings(stack.torch, None, None, driver)
    if builds:
        cuda = builds[-1].cuda
        fix = f"Use torch's build for CUDA {cuda}, from {torch_index(cuda)}, or a newer driver."
    return BadInput(
        f"torch {stack.torch} with CUDA {stack.cuda_release[0]} needs driver "
        f"{minimum_driver(stack.cuda)}, not {driver}.",
        fix,
    )


def _takes_same_torch(stack: Stack, torch: Version) -> bool:
    """Whether the stack takes torch from the same place, since a wheel pins its local tag."""
    if stack.torch_recipe:
        return torch.local == stack.cuda_tag
    named = cuda_in_name(f"{stack.torch} {stack.torch_index or ''}")
    if stack.torch_wheels:
        return Version(stack.torch) == torch
    return named == cuda_in_name(str(torch))

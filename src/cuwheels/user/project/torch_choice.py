"""Which torch a project takes, and the stack for it."""

from packaging.version import Version

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.model.base import as_version
from cuwheels.model.facts import cuda_in_name, cuda_on_pypi, release_of
from cuwheels.model.record import TorchBuild
from cuwheels.plan.catalog import (
    StackFile,
    load_stack,
)
from cuwheels.plan.planner import Request
from cuwheels.plan.stacks import (
    cuda_of_release,
    parse_torch,
    stack_for_torch,
    stack_for_versions,
    suits_torch,
)
from cuwheels.user.project.files import (
    Project,
)
from cuwheels.user.project.reading import Choice


def with_best_torch(
    choices: list[Choice], project: Project, request: Request, ctx: Context
) -> Choice:
    """Where extras choose between builds of torch, take the user's, or the newest for CUDA."""

    def rank(choice: Choice) -> tuple[bool, bool, bool, Version]:
        torch = _torch_in(choice)
        cuda = _cuda_in(choice)
        if torch is None or cuda is None:
            return False, False, False, torch or Version("0")
        return _is_asked_for(torch, cuda, request), True, bool(torch.local), torch

    best = max(choices, key=rank)
    others = {_torch_in(choice) for choice in choices if _cuda_in(choice)} - {_torch_in(best)}
    if best.extra:
        ctx.events.note(
            f"Of the extras that exclude each other, {best.extra} is taken: see --extra."
        )
    elif others and not request.torch:
        ctx.events.note(f"{project.file.name} has several builds of torch: see --torch.")
    return best


def _is_asked_for(torch: Version, cuda: str, request: Request) -> bool:
    asked = parse_torch(request.torch) if request.torch else torch
    same_torch = asked.public == torch.public and asked.local in (None, torch.local)
    return same_torch and (request.cuda or cuda).removeprefix("cu")[:2] == cuda[:2]


def _torch_in(choice: Choice) -> Version | None:
    versions = (each.version for each in choice.packages if each.name == "torch")
    return as_version(next(versions, None) or "")


def _cuda_in(choice: Choice) -> str | None:
    torch = _torch_in(choice)
    if torch is None:
        return None
    if torch.local:
        return cuda_in_name(torch.local)
    runtimes = (p.version for p in choice.packages if p.name.startswith("nvidia-cuda-runtime"))
    return next(runtimes, None) or cuda_on_pypi(str(torch))


def torch_and_stack(
    project: Project, choice: Choice, python: str, request: Request
) -> tuple[Version, StackFile]:
    torch = _torch_in(choice)
    cuda = _cuda_in(choice)
    if any(each.name == "torch" and each.location for each in choice.packages):
        fix = "Build it first, make a stack with `cuwheels lock --torch WHEEL`, and use that wheel."
        raise BadInput(f"{project.file} takes torch from its source.", fix)
    if request.torch:
        asked = parse_torch(request.torch)
        if torch and torch.public != asked.public:
            fix = "Change it there, or leave out --torch."
            raise BadInput(f"{project.file} takes torch {torch}, unlike --torch.", fix)
        if asked.local or not (torch and cuda):
            torch = asked
            cuda = cuda_in_name(str(request.cuda)) or request.cuda or cuda_of_release(asked)
    if not torch:
        raise BadInput(f"{project.file} does not install torch.", "Name yours with --torch.")
    if not cuda:
        raise BadInput(
            f"{project.file} takes torch {torch}, which is not a CUDA build.",
            f"Its twin on PyPI is torch=={torch.public}. Use that on Linux.",
        )
    if cuda.startswith(("10.", "11.")):
        message = f"{project.file} takes torch {torch}, which is for CUDA {release_of(cuda)}."
        raise BadInput(message, "cuwheels needs a torch for CUDA 12 or later.")
    if request.stacks:
        option = "--stack"
        stack_file = load_stack(request.stacks[0])
    elif request.cuda:
        option = "--cuda"
        stack_file = stack_for_versions(str(torch), request.cuda, python)
    else:
        return torch, stack_for_torch(torch, cuda, python)
    build = TorchBuild(version=str(torch), cuda=cuda, commit=None)
    if len(request.stacks) > 1 or not suits_torch(stack_file.stack, build):
        raise BadInput(
            f"{project.file} takes torch {torch} for CUDA {release_of(cuda)}, unlike {option}.",
            "Leave it out, and the project decides.",
        )
    return torch, stack_file

"""Refusing, before anything is downloaded, a stack that cannot work.

What is unknown is let through: the resolver and the toolchain probe have the last word.
"""

import re
from collections.abc import Iterable

from packaging.version import Version

from cuwheels.errors import BadInput, Unsuited
from cuwheels.spec.archs import Arch
from cuwheels.spec.facts import Pairing, Toolkit, pairings, release_of
from cuwheels.spec.stack import Stack


def check_stack(stack: Stack, pythons: Iterable[str], toolkit: Toolkit | None) -> None:
    if cuda := _torchs_cuda(stack):
        check_cuda_major(stack, cuda)
    pairing = _official_build(stack)
    for python in pythons if pairing else ():
        if pairing and pairing.has_python(python) is False:
            raise Unsuited(
                f"torch {stack.torch} has no wheel for Python {python}.",
                f"Choose a Python that it has: {pairing.facts['python'].value}.",
            )
    if toolkit and Version(stack.gcc).major > toolkit.newest_gcc:
        raise BadInput(
            f"gcc {stack.gcc} is too new for CUDA {stack.cuda}.",
            f"Use gcc {toolkit.newest_gcc} or older.",
        )


def check_cuda_major(stack: Stack, torchs_cuda: str) -> None:
    major = Version(torchs_cuda).major
    if major != stack.cuda_release[0]:
        builds = ", ".join(pairing.cuda for pairing in pairings(stack.torch))
        raise BadInput(
            f"This torch {stack.torch} is built for CUDA {major}, which a CUDA {stack.cuda} "
            "toolkit cannot extend.",
            f"Use a CUDA {major} toolkit, or take another build of torch with --torch-index."
            + (f" PyTorch builds it for CUDA {builds}." if builds else ""),
        )


def why_not_compiled(target: Arch, stack: Stack, toolkit: Toolkit | None) -> str | None:
    """The reason that the stack's nvcc has no such target, if it has none."""
    cuda = f"CUDA {release_of(stack.cuda)}"
    if target.suffix == "f" and stack.cuda_release < (12, 9):
        return f"family targets such as {target} need CUDA 12.9, and this is {cuda}"
    if toolkit is None or target.gpu in toolkit.gpus:
        return None
    if target.gpu < min(toolkit.gpus):
        return f"{cuda} removed everything below {min(toolkit.gpus)}"
    if target.gpu > max(toolkit.gpus):
        return f"{target.gpu} is too new for {cuda}, which ends at {max(toolkit.gpus)}"
    return f"{cuda} has no target {target.gpu}"


def cuda_in_name(text: str) -> str | None:
    """12.6, from a local tag or an index URL that ends in cu126."""
    match = re.search(r"\bcu(1\d)(\d)\b", text.replace("%2B", "+"))
    return f"{match[1]}.{match[2]}" if match else None


def _torchs_cuda(stack: Stack) -> str | None:
    if stack.torch_recipe:
        return stack.cuda
    named = cuda_in_name(" ".join([stack.torch, stack.torch_index or "", *stack.torch_wheels]))
    if named or stack.torch_index or stack.torch_wheels:
        return named
    return next((pairing.cuda for pairing in pairings(stack.torch) if pairing.on_pypi), None)


def _official_build(stack: Stack) -> Pairing | None:
    if stack.torch_wheels or stack.torch_recipe or Version(stack.torch).is_prerelease:
        return None
    return next((p for p in pairings(stack.torch) if p.cuda == _torchs_cuda(stack)), None)

"""Choosing the target to compile for each GPU that a wheel is to serve."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cuwheels.errors import BadInput, Unsuited
from cuwheels.model.arch import Arch, code_for, merge_archs, parse_archs
from cuwheels.model.facts import Toolkit
from cuwheels.model.recipe import CudaTable, Recipe
from cuwheels.model.stack import Stack, why_not_compiled


@dataclass(frozen=True)
class GpuRequest:
    gpus: tuple[Arch, ...]
    origin: str
    """Such as "--archs", "TORCH_CUDA_ARCH_LIST" or "record"."""


def requested_gpus(
    option: str | None, environment: str | None, native: Callable[[], list[str]]
) -> GpuRequest | None:
    """Read the GPUs from --archs, or else from TORCH_CUDA_ARCH_LIST, if either is given."""
    if option is not None:
        return GpuRequest(parse_archs(option, native), "--archs")
    if environment and environment.strip():
        try:
            return GpuRequest(parse_archs(environment, native), "TORCH_CUDA_ARCH_LIST")
        except BadInput as error:
            raise BadInput(f"TORCH_CUDA_ARCH_LIST: {error.message}", error.fix) from None
    return None


@dataclass(frozen=True)
class TargetChoice:
    """Matches GPUs with what both the package and the stack's nvcc can build."""

    recipe: Recipe
    stack: Stack
    toolkit: Toolkit | None

    def by_default(self) -> dict[Arch, Arch | None]:
        """The target for each of the stack's GPUs, or None where a default build has none."""
        gpus = self.recipe.gpus_on(self.stack)
        wanted = self.recipe.cuda.default_gpus or gpus
        return {gpu: self._target_for(gpu) if gpu in wanted else None for gpu in gpus}

    def for_request(self, request: GpuRequest | None) -> dict[Arch, Arch | None]:
        """The same for the user's GPUs, every one of which has to be served."""
        if request is None:
            served_by = self.by_default()
            if not any(served_by.values()):
                raise self._refusal(list(served_by), "stack")
            return served_by
        served_by = {gpu: self._target_for(gpu) for gpu in request.gpus}
        unserved = [gpu for gpu, target in served_by.items() if target is None]
        if unserved:
            raise self._refusal(unserved, request.origin)
        return served_by

    def _target_for(self, wanted: Arch) -> Arch | None:
        """The closest target that runs on a GPU. A suffix asks for exactly that target."""
        cuda = self.recipe.cuda
        if cuda.targets and wanted in cuda.targets and self._is_compiled(wanted):
            return wanted
        if wanted == wanted.gpu:
            older = [Arch(wanted.major, minor) for minor in range(wanted.minor + 1)]
            return code_for(wanted, filter(self._is_compiled, cuda.targets or older), ptx=())[1]
        if cuda.targets and {wanted.gpu, replace(wanted, ptx=False)}.isdisjoint(cuda.targets):
            return None
        if wanted.suffix and wanted.suffix not in cuda.suffixes:
            return None
        if wanted.ptx and "+PTX" not in cuda.suffixes:
            return None
        return wanted if self._is_compiled(wanted) else None

    def _is_compiled(self, target: Arch) -> bool:
        return why_not_compiled(target, self.stack, self.toolkit) is None

    def _refusal(self, gpus: list[Arch], origin: str) -> Unsuited:
        reason = why_not_compiled(gpus[0], self.stack, self.toolkit)
        reason = reason or _what_it_builds(self.recipe.cuda)
        listed = " ".join(map(str, gpus))
        return Unsuited(
            f"{self.recipe.name} cannot be built for {listed} (from {origin}): {reason}.",
            "Pass --archs with GPUs that it can serve, or choose another --stack.",
        )


def targets_serving(served_by: dict[Arch, Arch | None], cuda: CudaTable) -> tuple[Arch, ...]:
    if cuda.kernels == "none":
        return ()
    if cuda.kernels == "fixed":
        return cuda.targets or ()
    return merge_archs(filter(None, served_by.values()))


def _what_it_builds(cuda: CudaTable) -> str:
    targets = "any target"
    if cuda.targets:
        targets = " ".join(map(str, cuda.targets))
    suffixes = "no suffix"
    if cuda.suffixes:
        suffixes = f"the suffixes {', '.join(cuda.suffixes)}"
    return f"it builds {targets}, with {suffixes}"

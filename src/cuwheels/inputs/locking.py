"""What a build needs from conda-forge and PyPI, and the locks that pin it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.events import Events
from cuwheels.files import write_atomically
from cuwheels.inputs import conda, pypi
from cuwheels.spec.catalog import RecipeFile, StackFile
from cuwheels.spec.document import load_toml
from cuwheels.spec.feasibility import check_cuda_major
from cuwheels.spec.lock import Lock, LockedEnvironment, Locks, PypiPackage
from cuwheels.spec.new_stack import as_toml
from cuwheels.spec.stack import PLATFORM, Stack

Request = dict[str, tuple[str, ...]]

# The host's programs are kept off PATH, so the usual shell tools come from the lock too.
SHELL_TOOLS = ("bash", "coreutils", "findutils", "git", "grep", "make", "sed")
# torch's CUDA headers include those of cuBLAS, cuSPARSE and cuSOLVER.
CUDA_COMPONENTS = (
    "cccl,crt,cublas,cudart,cuobjdump,curand,cusolver,cusparse,nvcc,nvdisasm,nvjitlink,nvrtc,nvvm"
)
CUDA_12_PACKAGES = (
    *("cuda-nvcc-impl", "cuda-cuobjdump", "cuda-nvdisasm", "cuda-nvrtc-dev"),
    *("libcublas-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"),
)


@dataclass(frozen=True)
class Locker:
    """Reads a stack's locks, and creates those that are missing."""

    stack_file: StackFile
    cache: Cache
    events: Events
    refresh_stale: bool = False
    """Resolve again a lock whose recipe or stack has changed, in place of refusing it."""

    def locks(self, recipe_file: RecipeFile, python: str) -> Locks:
        base = self.python(python)
        return Locks(self.toolchain(), base, self._recipe(recipe_file, base))

    def toolchain(self) -> Lock:
        stack = self.stack_file.stack
        request: Request = {
            "tools": (
                f"gcc_impl_linux-64 {stack.gcc}.*",
                f"gxx_impl_linux-64 {stack.gcc}.*",
                f"sysroot_linux-64 {stack.glibc}.*",
                "ccache >=4.12.3",  # older ones do not know torch's dependency flags
                "patchelf",
                *SHELL_TOOLS,
            ),
            "sandbox": ("bubblewrap",),
            "cuda": _cuda_request(stack),
        }

        def resolve() -> Lock:
            from_pypi = ["cuda"] if stack.cuda_release >= (13, 0) else []
            return Lock(
                platform=PLATFORM,
                request=request,
                conda={
                    group: conda.solve(specs, stack.glibc, self.cache)
                    for group, specs in request.items()
                    if group not in from_pypi
                },
                pypi={g: pypi.resolve(request[g], stack.pythons[0], self.cache) for g in from_pypi},
            )

        return self._read_or_create("toolchain", request, resolve)

    def python(self, python: str) -> LockedEnvironment:
        stack, source = self.stack_file.stack, self.stack_file.torch_source(python)
        abi = f"cp{python.replace('.', '')}"
        request: Request = {
            "python": (f"python {python}.*", f"python_abi {python}.* *_{abi}"),
            "torch": (f"torch=={stack.torch}",),
        }

        def resolve() -> Lock:
            torch = pypi.resolve(request["torch"], python, self.cache, torch=source)
            if cuda := _cuda_of(torch):
                check_cuda_major(stack, cuda)
            return Lock(
                platform=PLATFORM,
                request=request,
                pypi={"torch": torch},
                conda={"python": conda.solve(request["python"], stack.glibc, self.cache)},
            )

        lock = self._read_or_create(f"python{python}", request, resolve)
        return LockedEnvironment(python, lock.conda["python"], lock.pypi["torch"], source)

    def _recipe(self, recipe_file: RecipeFile, base: LockedEnvironment) -> Lock:
        recipe, torch = recipe_file.recipe, f"torch=={base.torch}"
        request: Request = {
            "build": (torch, "build", *recipe.build.requires),
            "check": (torch, *recipe.check.requires),
        }

        def resolve() -> Lock:
            added = {group: self._beyond(base, asked) for group, asked in request.items()}
            return Lock(platform=PLATFORM, request=request, pypi=added)

        return self._read_or_create(f"python{base.python}-{recipe_file.name}", request, resolve)

    def _beyond(
        self, base: LockedEnvironment, requirements: tuple[str, ...]
    ) -> tuple[PypiPackage, ...]:
        """What `requirements` add to `base`. Only a package that they bound may be replaced."""
        parsed = map(Requirement, requirements)
        bounded = {canonicalize_name(r.name) for r in parsed if r.specifier}
        keep = [package for package in base.packages if package.name not in bounded - {"torch"}]
        resolved = pypi.resolve(requirements, base.python, self.cache, keep, base.torch_source)
        present = {(package.name, package.version) for package in base.packages}
        return tuple(p for p in resolved if (p.name, p.version) not in present)

    def _read_or_create(self, name: str, request: Request, resolve: Callable[[], Lock]) -> Lock:
        path = self.stack_file.lock_folder / f"{name}.toml"
        if path.exists():
            lock = load_toml(path, Lock)
            if lock.request == request:
                return lock
            if not self.refresh_stale:
                raise BadInput(
                    f"{path} was locked before the recipe or stack changed.",
                    "Run `cuwheels lock` with the same recipe, --stack and --python.",
                )
        self.cache.require_network(f"The lock {path}")
        self.events.note(f"Locking {name} for {self.stack_file.name}: {path}")
        lock = resolve()
        _save(lock, path)
        if not self.stack_file.path.exists():  # a new stack, now known to resolve
            write_atomically(self.stack_file.path, as_toml(self.stack_file.stack).encode())
            self.events.note(f"Wrote the stack {self.stack_file.path}")
        return lock


def _cuda_request(stack: Stack) -> tuple[str, ...]:
    if stack.cuda_release < (13, 0):
        return (f"cuda-version {stack.cuda}.*", *CUDA_12_PACKAGES)
    any_update = ".*" if stack.cuda.count(".") == 1 else ""
    return (f"cuda-toolkit[{CUDA_COMPONENTS}]=={stack.cuda}{any_update}",)


def _cuda_of(torch: tuple[PypiPackage, ...]) -> str | None:
    """The version of the CUDA runtime that torch brings."""
    return next((p.version for p in torch if p.name.startswith("nvidia-cuda-runtime")), None)


def _save(lock: Lock, path: Path) -> None:
    try:
        lock.save(path)
    except PermissionError:
        raise BadInput(
            f"Cannot save the lock {path}.",
            "Copy the stack and its .lock folder to a folder of your own, and pass it as --stack.",
        ) from None

"""What a build needs from conda-forge and PyPI, and the locks that pin it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.events import Events
from cuwheels.inputs import conda, pypi
from cuwheels.spec.catalog import RecipeFile, StackFile
from cuwheels.spec.document import load_toml
from cuwheels.spec.lock import Lock, Locks, PypiPackage
from cuwheels.spec.stack import PLATFORM

Request = dict[str, tuple[str, ...]]

# The host's programs are kept off PATH, so the usual shell tools come from the lock too.
SHELL_TOOLS = ("bash", "coreutils", "findutils", "grep", "make", "sed")
# torch's CUDA headers include those of cuBLAS, cuSPARSE and cuSOLVER.
CUDA_COMPONENTS = (
    "cccl,crt,cublas,cudart,cuobjdump,curand,cusolver,cusparse,nvcc,nvdisasm,nvjitlink,nvrtc,nvvm"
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
        python_lock = self.python(python)
        return Locks(self.toolchain(), python_lock, self._recipe(recipe_file, python, python_lock))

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
            "cuda": (f"cuda-toolkit[{CUDA_COMPONENTS}]=={stack.cuda}",),
        }

        def resolve() -> Lock:
            return Lock(
                platform=PLATFORM,
                request=request,
                conda={
                    group: conda.solve(request[group], stack.glibc, self.cache)
                    for group in ("tools", "sandbox")
                },
                pypi={"cuda": pypi.resolve(request["cuda"], stack.pythons[0], self.cache)},
            )

        return self._read_or_create("toolchain", request, resolve)

    def python(self, python: str) -> Lock:
        stack = self.stack_file.stack
        abi = f"cp{python.replace('.', '')}"
        request: Request = {
            "python": (f"python {python}.*", f"python_abi {python}.* *_{abi}"),
            "torch": (f"torch=={stack.torch}",),
        }

        def resolve() -> Lock:
            return Lock(
                platform=PLATFORM,
                request=request,
                pypi={"torch": pypi.resolve(request["torch"], python, self.cache)},
                conda={"python": conda.solve(request["python"], stack.glibc, self.cache)},
            )

        return self._read_or_create(f"python{python}", request, resolve)

    def _recipe(self, recipe_file: RecipeFile, python: str, python_lock: Lock) -> Lock:
        recipe = recipe_file.recipe
        torch = python_lock.request["torch"]
        request: Request = {
            "build": (*torch, "build", *recipe.build.requires),
            "check": (*torch, *recipe.check.requires),
        }

        def resolve() -> Lock:
            base = python_lock.pypi["torch"]
            added = {group: self._beyond(base, asked, python) for group, asked in request.items()}
            return Lock(platform=PLATFORM, request=request, pypi=added)

        return self._read_or_create(f"python{python}-{recipe_file.name}", request, resolve)

    def _beyond(
        self, base: tuple[PypiPackage, ...], requirements: tuple[str, ...], python: str
    ) -> tuple[PypiPackage, ...]:
        """What `requirements` add to `base`. Only a package that they bound may be replaced."""
        parsed = map(Requirement, requirements)
        bounded = {canonicalize_name(r.name) for r in parsed if r.specifier}
        keep = [package for package in base if package.name not in bounded]
        resolved = pypi.resolve(requirements, python, self.cache, keep)
        present = {(package.name, package.version) for package in base}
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
        self.events.note(f"Locking {name} for {self.stack_file.name}: {path}")
        lock = resolve()
        _save(lock, path)
        return lock


def _save(lock: Lock, path: Path) -> None:
    try:
        lock.save(path)
    except PermissionError:
        raise BadInput(
            f"Cannot save the lock {path}.",
            "Copy the stack and its .lock folder to a folder of your own, and pass it as --stack.",
        ) from None

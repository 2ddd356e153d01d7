"""What a build needs from conda-forge and PyPI, and the locks that pin it."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.events import Events
from cuwheels.files import file_digest, write_atomically
from cuwheels.inputs import conda, pypi
from cuwheels.spec import components
from cuwheels.spec.catalog import RecipeFile, StackFile
from cuwheels.spec.document import load_toml
from cuwheels.spec.feasibility import check_cuda_major
from cuwheels.spec.folders import writable_lock
from cuwheels.spec.lock import Lock, LockedEnvironment, Locks, PypiPackage
from cuwheels.spec.new_stack import as_toml
from cuwheels.spec.stack import PLATFORM

Request = dict[str, tuple[str, ...]]

# The host's programs are kept off PATH, so the usual shell tools come from the lock too.
SHELL_TOOLS = ("bash", "coreutils", "findutils", "git", "grep", "make", "sed")


@dataclass(frozen=True)
class Locker:
    """Reads a stack's locks, and creates those that are missing."""

    stack_file: StackFile
    cache: Cache
    events: Events
    refresh_stale: bool = False
    """Resolve again a lock whose recipe or stack has changed, in place of refusing it."""

    def locks(self, recipe_file: RecipeFile, python: str) -> Locks:
        base, toolchain = self.python(python), self.toolchain()
        return Locks(toolchain, base, self.recipe(recipe_file, base, toolchain))

    def toolchain(self) -> Lock:
        stack = self.stack_file.stack
        request: Request = {
            "tools": (
                f"gcc_impl_linux-64 {stack.gcc}.*",
                f"gxx_impl_linux-64 {stack.gcc}.*",
                f"sysroot_linux-64 {stack.glibc}.*",
                "ccache >=4.12.3",  # no build uses it, but every lock and record names it
                "patchelf",
                *SHELL_TOOLS,
            ),
            "sandbox": ("bubblewrap",),
            "cuda": components.usual_toolkit(stack),
        }

        def resolve() -> Lock:
            from_pypi = ["cuda"] if components.is_from_pypi(stack) else []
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
            "torch": self._torch_request(),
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
        base = LockedEnvironment(python, lock.conda["python"], lock.pypi["torch"], source)
        if wheel := self.stack_file.built_torch:
            version = str(parse_wheel_filename(wheel.name)[1])
            return base.plus(
                [PypiPackage(name="torch", version=version, sha256=(file_digest(wheel),))]
            )
        return base

    def _torch_request(self) -> tuple[str, ...]:
        """Of a torch that a recipe builds, only its dependencies can be locked beforehand."""
        stack, torch = self.stack_file.stack, self.stack_file.torch_recipe()
        return self._check_request(torch) if torch else (f"torch=={stack.torch}",)

    def _check_request(self, recipe_file: RecipeFile) -> tuple[str, ...]:
        stack = self.stack_file.stack
        added = recipe_file.added_requirements(recipe_file.recipe.applied(stack), stack)
        return (*recipe_file.recipe.check.requires, *added)

    def recipe(self, recipe_file: RecipeFile, base: LockedEnvironment, toolchain: Lock) -> Lock:
        recipe, stack = recipe_file.recipe, self.stack_file.stack
        torch = () if stack.torch_recipe else base.torch_requirement
        wanted: Request = {
            "build": (*torch, "build", *recipe.build.requires),
            "check": (*torch, *self._check_request(recipe_file)),
        }
        extra: Request = {
            "conda": recipe.build.conda,
            "cuda-pypi": components.from_pypi(stack, recipe.cuda.components),
            "cuda-conda": components.from_conda(stack, recipe.cuda.components),
        }
        request = wanted | {group: asked for group, asked in extra.items() if asked}

        def resolve() -> Lock:
            from_pypi = {group: self._beyond(base, asked) for group, asked in wanted.items()}
            from_conda = {}
            if asked := extra["conda"]:
                from_conda["build"] = conda.solve(asked, stack.glibc, self.cache)
            if asked := extra["cuda-pypi"]:
                usual = toolchain.pypi["cuda"]
                from_pypi["cuda"] = pypi.resolve(asked, base.python, self.cache, usual)
            if asked := extra["cuda-conda"]:
                held = [
                    f"{p.name} =={p.version} {p.build}" for p in toolchain.conda.get("cuda", ())
                ]
                from_conda["cuda"] = conda.solve([*asked, *held], stack.glibc, self.cache)
            return Lock(platform=PLATFORM, request=request, pypi=from_pypi, conda=from_conda)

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
        path = self.stack_file.lock_path(name)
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
        self.events.note(f"Locking {name} for {self.stack_file.name}: {writable_lock(path)}")
        lock = resolve()
        lock.save(path)
        if not self.stack_file.path.exists():  # a new stack, now known to resolve
            write_atomically(self.stack_file.path, as_toml(self.stack_file.stack).encode())
            self.events.note(f"Wrote the stack {self.stack_file.path}")
        return lock


def _cuda_of(torch: tuple[PypiPackage, ...]) -> str | None:
    """The version of the CUDA runtime that torch brings."""
    return next((p.version for p in torch if p.name.startswith("nvidia-cuda-runtime")), None)

"""Resolving a stack's toolchain, torch and recipe requirements into locks."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from cuwheels.context import Context
from cuwheels.envs.runners.container import registry_digest
from cuwheels.errors import BadInput, Unresolvable
from cuwheels.fetch import conda, pypi
from cuwheels.model import components
from cuwheels.model.lock import (
    LATER_GLIBC,
    CondaPackage,
    Emulation,
    Lock,
    LockedPython,
    Locks,
    PypiPackage,
    TorchSource,
)
from cuwheels.model.platforms import HOST_PLATFORM, PRIMARY_PLATFORM, Platform
from cuwheels.model.stack import check_cuda_major, check_platform
from cuwheels.model.tags import python_number
from cuwheels.plan.catalog import DEFAULT_STACK, RecipeFile, StackFile, load_stack
from cuwheels.plan.lock_store import IMAGE_LOCK, LockStore, python_lock
from cuwheels.plan.plan import Plan
from cuwheels.plan.stacks import as_toml
from cuwheels.util import file_digest, write_atomically

Specs = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Locker:
    """Reads a stack's locks, and creates those that are missing."""

    stack_file: StackFile
    platform: Platform
    ctx: Context
    refresh_stale: bool = False
    """Resolve again a lock whose recipe or stack has changed, in place of refusing it."""
    built_torch: Path | None = None
    """The wheel from the stack's `torch-recipe`, once it has been built or found."""
    recipe_file: RecipeFile | None = None
    """It may keep some of the locks itself."""
    is_pinned: bool = True
    """False for another source than a pin, which need not meet the recipe's `check.requires`."""

    @property
    def store(self) -> LockStore:
        return LockStore(self.stack_file, self.platform, self.recipe_file)

    @property
    def native(self) -> "Locker":
        """The same locker for this machine's platform."""
        return replace(self, platform=HOST_PLATFORM)

    def locks(self, recipe_file: RecipeFile | None, python: str) -> Locks:
        """Return all that a build of the recipe needs. With no recipe, only the stack's own."""
        locker = replace(self, recipe_file=recipe_file)
        base = locker.python(python)
        toolchain = locker.toolchain()
        recipe = Lock(platform=self.platform.name, request={})
        native = None
        if recipe_file:
            recipe = locker._recipe(recipe_file, base, toolchain)
        if recipe_file and self.platform.is_cross:
            native = locker.native.locks(recipe_file, python).environment("build")
        return Locks(toolchain, base, recipe, native, locker.native.store.base_image())

    def toolchain(self) -> Lock:
        check_platform(self.stack_file.stack, self.platform)
        request = components.toolchain_request(self.stack_file.stack, self.platform)
        return self._read_or_create(self.platform.toolchain_lock, request, self._resolve_toolchain)

    def python(self, python: str) -> LockedPython:
        check_platform(self.stack_file.stack, self.platform)
        source = self.stack_file.torch_source(python, self.platform, self.built_torch)
        abi = f"cp{python.replace('.', '')}"
        number = python_number(python)
        request: Specs = {
            "python": (f"python {number}.*", f"python_abi {number}.* *_{abi}"),
            "torch": self._torch_request(),
        }
        resolve = partial(self._resolve_python, python, source)
        lock = self._read_or_create(python_lock(python), request, resolve)
        base = LockedPython(self.platform, python, lock.conda["python"], lock.pypi["torch"], source)
        if self.platform.is_cross:
            qemu = self.toolchain().conda["emulator"]
            native = self.native.python(python)
            base = replace(base, emulation=Emulation(qemu, native.interpreter))
        if self.built_torch:
            version = str(parse_wheel_filename(self.built_torch.name)[1])
            sha256 = file_digest(self.built_torch)
            base = base.plus([PypiPackage(name="torch", version=version, sha256=(sha256,))])
        return base

    def image(self) -> None:
        """Lock the container's base image by its digest, if a registry answers."""
        image = self.store.base_image()
        if "@" in image:
            return
        digest = registry_digest(image)
        if digest is None:
            reason = "no engine could reach its registry"
            self.ctx.events.note(f"The digest of {image} is not locked: {reason}.")
            return
        lock = Lock(platform=self.platform.name, request={"image": (image,)}, digest=digest)
        self.store.write(IMAGE_LOCK, lock)
        self.ctx.events.note(f"Locked {image} at {digest}")

    def _recipe(self, recipe_file: RecipeFile, base: LockedPython, toolchain: Lock) -> Lock:
        recipe = recipe_file.recipe
        stack = self.stack_file.stack
        torch = () if stack.torch_recipe else base.torch_requirement
        request: Specs = {
            "build": (*torch, "build", *recipe.build.requires),
            "check": (*torch, *self._check_request(recipe_file)),
        }
        optional: Specs = {
            "conda": recipe.build.conda,
            "cuda-pypi": components.from_pypi(stack, recipe.cuda.components),
            "cuda-conda": components.from_conda(stack, recipe.cuda.components),
        }
        request |= {group: specs for group, specs in optional.items() if specs}
        resolve = partial(self._resolve_recipe, base, toolchain)
        name = python_lock(base.python, recipe_file.name)
        if self.is_pinned or self.store.read_or_inherit(name):
            return self._read_or_create(name, request, resolve)
        # The pin may need a later torch than this source does. Its own needs are found later.
        other_name = python_lock(base.python, f"other-{recipe_file.name}")
        if not self.store.read_or_inherit(other_name):
            with suppress(Unresolvable):
                return self._read_or_create(name, request, resolve)
        return self._read_or_create(other_name, request | {"check": torch}, resolve)

    def _torch_request(self) -> tuple[str, ...]:
        """What to lock for torch. If a recipe builds it, that is only its dependencies."""
        torch_recipe = self.stack_file.torch_recipe()
        if torch_recipe:
            return self._check_request(torch_recipe)
        return (f"torch=={self.stack_file.stack.torch}",)

    def _check_request(self, recipe_file: RecipeFile) -> tuple[str, ...]:
        stack = self.stack_file.stack
        applied = recipe_file.recipe.applied(stack, self.platform)
        return (*recipe_file.recipe.check.requires, *recipe_file.added_requirements(applied, stack))

    def _resolve_toolchain(self, request: Specs) -> Lock:
        stack = self.stack_file.stack
        from_conda = {}
        from_pypi: dict[str, tuple[PypiPackage, ...]] = {}
        for group, specs in request.items():
            if group in ("cuda", "system"):
                platform = self.platform
            else:
                platform = HOST_PLATFORM
            if group.endswith("cuda") and components.is_from_pypi(stack):
                keep = from_pypi.get("cuda", ())
                from_pypi[group] = pypi.resolve(specs, stack.pythons[0], platform, self.ctx, keep)
            else:
                glibc = LATER_GLIBC if group == "emulator" else stack.glibc
                from_conda[group] = conda.solve(specs, platform, glibc, self.ctx)
        return Lock(
            platform=self.platform.name,
            build_platform=HOST_PLATFORM.name if self.platform.is_cross else None,
            request=request,
            conda=from_conda,
            pypi=from_pypi,
        )

    def _resolve_python(self, python: str, source: TorchSource, request: Specs) -> Lock:
        torch = pypi.resolve(request["torch"], python, self.platform, self.ctx, torch=source)
        cuda = cuda_of(torch)
        if cuda:
            check_cuda_major(self.stack_file.stack, cuda)
        return Lock(
            platform=self.platform.name,
            request=request,
            pypi={"torch": torch},
            conda={"python": self._from_conda(request["python"], self.platform)},
        )

    def _resolve_recipe(self, base: LockedPython, toolchain: Lock, request: Specs) -> Lock:
        from_pypi = {"build": self._added_to(base, request["build"])}
        from_pypi["check"], without_wheels = self._for_checks(base, request["check"])
        from_conda = {}
        if "conda" in request:
            from_conda["build"] = self._from_conda(request["conda"], self.platform)
        if "cuda-pypi" in request:
            keep = toolchain.pypi["cuda"]
            specs = request["cuda-pypi"]
            from_pypi["cuda"] = pypi.resolve(specs, base.python, self.platform, self.ctx, keep)
        if "cuda-conda" in request:
            toolkit = toolchain.conda.get("cuda", ())
            pins = [f"{each.name} =={each.version} {each.build}" for each in toolkit]
            from_conda["cuda"] = self._from_conda([*request["cuda-conda"], *pins], PRIMARY_PLATFORM)
        return Lock(
            platform=self.platform.name,
            request=request,
            pypi=from_pypi,
            conda=from_conda,
            without_wheels=tuple(sorted(without_wheels)) or None,
        )

    def _from_conda(self, specs: Iterable[str], platform: Platform) -> tuple[CondaPackage, ...]:
        return conda.solve(specs, platform, self.stack_file.stack.glibc, self.ctx)

    def _for_checks(
        self, base: LockedPython, specs: tuple[str, ...]
    ) -> tuple[tuple[PypiPackage, ...], set[str]]:
        """Also name the packages that have no wheel. They are built when they are needed."""
        without: set[str] = set()
        while True:
            try:
                return self._added_to(base, specs, without), without
            except Unresolvable as error:
                if pypi.lacking_wheels(error) <= without:
                    raise
                without |= pypi.lacking_wheels(error)

    def _added_to(
        self, base: LockedPython, specs: tuple[str, ...], without: Iterable[str] = ()
    ) -> tuple[PypiPackage, ...]:
        """Resolve what `specs` add to `base`. Only a package that they bound may be replaced."""
        requirements = map(Requirement, specs)
        bounded = {canonicalize_name(each.name) for each in requirements if each.specifier}
        keep = [package for package in base.packages if package.name not in bounded - {"torch"}]
        resolved = pypi.resolve(
            specs, base.python, self.platform, self.ctx, keep, base.torch_source, without=without
        )
        present = base.versions
        return tuple(each for each in resolved if present.get(each.name) != each.version)

    def _read_or_create(self, name: str, request: Specs, resolve: Callable[[Specs], Lock]) -> Lock:
        store = self.store
        events = self.ctx.events
        path = store.path(name)
        lock = store.read_or_inherit(name)
        if lock and lock.request == request:
            if not path.exists():  # a project starts from a copy of the stack's own
                store.write(name, lock)
                events.note(f"Wrote {path}")
            return lock
        if path.exists() and not self.refresh_stale:
            raise BadInput(
                f"{path} was locked before the recipe or stack changed.",
                "Run `cuwheels lock` with the same recipe, --stack, --python and --platform.",
            )
        self.ctx.require_network(f"The lock {path}")
        events.note(f"Locking {name} for {self.stack_file.name}")
        lock = resolve(request)
        saved = store.write(name, lock)
        events.note(f"Wrote {saved}")
        if not self.stack_file.path.exists():  # a new stack, now known to resolve
            write_atomically(self.stack_file.path, as_toml(self.stack_file.stack).encode())
            events.note(f"Wrote the stack {self.stack_file.path}")
            self._copy_default_toolchain()
        return lock

    def _copy_default_toolchain(self) -> None:
        """Give a new stack the default one's gcc, so that the two share compiled kernels."""
        for platform in {self.platform, HOST_PLATFORM}:
            name = platform.toolchain_lock
            default = LockStore(load_stack(DEFAULT_STACK), platform).read(name)
            request = components.toolchain_request(self.stack_file.stack, platform)
            store = replace(self.store, platform=platform)
            if default and default.request == request and not store.path(name).exists():
                store.write(name, default)


def refuse_unlocked(plan: Plan) -> None:
    """Refuse a plan that lacks a lock, which each CI job would then resolve for itself."""
    for platform in {plan.platform, HOST_PLATFORM}:
        store = LockStore(plan.stack_file, platform, plan.recipe_file)
        # A project commits all its locks. Any other recipe may use the stack's.
        read = store.read if plan.recipe_file.lock_dir else store.read_or_inherit
        names = (
            platform.toolchain_lock,
            python_lock(plan.python),
            python_lock(plan.python, plan.name),
        )
        if all(map(read, names)):
            continue
        stack = plan.stack_file.name
        command = f"cuwheels lock {plan.name} --stack {stack} --python {plan.python}"
        if plan.platform.is_cross:
            command += f" --platform {plan.platform.name}"
        raise BadInput(
            f"{stack} has no lock for {plan.name} and Python {plan.python}.",
            f"Run `{command}`, and commit what it writes.",
        )


def cuda_of(torch: tuple[PypiPackage, ...]) -> str | None:
    """The version of the CUDA runtime that torch brings."""
    return next((p.version for p in torch if p.name.startswith("nvidia-cuda-runtime")), None)

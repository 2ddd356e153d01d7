"""A plan: one recipe on one stack, Python and platform, for a list of targets.

Making one fetches and writes nothing, and nothing changes it afterwards.
"""

from dataclasses import dataclass, field, replace
from string import Template

from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.machine import ResourceLimits
from cuwheels.model.arch import Arch, dialects, merge_archs, serves
from cuwheels.model.base import PATH_PLACEHOLDERS
from cuwheels.model.facts import (
    Toolkit,
    gpu_examples,
    known_toolkit,
    minimum_driver,
    miscompiles_of_toolkit,
)
from cuwheels.model.packages import package_named
from cuwheels.model.platforms import ARM, HOST_PLATFORM, Platform
from cuwheels.model.recipe import Proof, Recipe
from cuwheels.model.sources import Patch, Pin, SourceChoice
from cuwheels.model.stack import Stack, check_python_version, check_stack, why_not_compiled
from cuwheels.plan.catalog import RecipeFile, StackFile, is_in_catalog
from cuwheels.plan.targets import GpuRequest, TargetChoice, targets_serving
from cuwheels.util import GIB, first_few, json_digest

ORIN = Arch(8, 7)
ARM_GPUS = (ORIN, Arch(11, 0), Arch(12, 1))  # with Thor and GB10
HOPPER = Arch(9, 0)
HOPPER_ONLY = Arch(9, 0, "a")


@dataclass(frozen=True)
class Plan:
    recipe_file: RecipeFile
    stack_file: StackFile
    recipe: Recipe
    """With the overrides for this version and stack, and the variant, applied."""
    source: SourceChoice
    python: str
    platform: Platform
    gpu_origin: str
    served_by: dict[Arch, Arch | None]
    version: str
    variant: str
    build_number: int
    toolkit: Toolkit | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.recipe_file.name

    @property
    def pin(self) -> Pin:
        return self.source.pin

    @property
    def is_pinned(self) -> bool:
        """Whether it builds one of its recipe's own pins."""
        return self.recipe.has_pin(self.pin)

    @property
    def is_included_pin(self) -> bool:
        """Whether that recipe also comes with cuwheels."""
        return self.recipe_file.is_included and self.is_pinned

    @property
    def is_chosen_pin(self) -> bool:
        """Whether someone pinned this source on purpose, unlike a draft's or a working tree."""
        return self.is_pinned and not (self.recipe_file.is_draft or self.recipe_file.lock_dir)

    @property
    def requirement(self) -> str | None:
        """What asks for exactly this source again, if the recipe and --ref cannot."""
        location = self.source.location
        recipe_file = self.recipe_file
        if not (recipe_file.is_draft or is_in_catalog("recipe", recipe_file.path)):
            return None
        if location:
            return f"{self.name} @ {location.public}"
        if recipe_file.is_draft:
            return f"{self.name}=={self.pin.version}"
        return None

    @property
    def gpu_request(self) -> GpuRequest | None:
        """What asks for the same GPUs again."""
        if self.gpu_origin == "stack":
            return None
        return GpuRequest(tuple(self.served_by), self.gpu_origin)

    @property
    def recipe_digest(self) -> str:
        """The digest of all in the recipe that bears on the wheel and its checks."""
        recipe = self.recipe.model_copy(update={"proof": None})
        return json_digest(repr([recipe, self.patches, self.recipe_file.scripts]))

    @property
    def stack(self) -> Stack:
        return self.stack_file.stack.on(self.platform)

    @property
    def patches(self) -> tuple[Patch, ...]:
        return tuple(self.recipe_file.patches[path] for path in self.recipe.build.patches)

    @property
    def before(self) -> bytes | None:
        return self.recipe_file.scripts.get(self.recipe.build.before or "")

    @property
    def gpu_check(self) -> bytes | None:
        return self.recipe_file.scripts.get(self.recipe.check.gpu or "")

    @property
    def targets(self) -> tuple[Arch, ...]:
        return targets_serving(self.served_by, self.recipe.cuda)

    @property
    def served_gpus(self) -> list[str]:
        return [str(gpu.gpu) for gpu, target in self.served_by.items() if target]

    @property
    def claimed_gpus(self) -> list[Arch]:
        """The GPUs on which every kernel has to work. A +PTX target claims all later ones."""
        named = [gpu.gpu for gpu, target in self.served_by.items() if target]
        with_ptx = [target for target in self.targets if target.ptx]
        later = [gpu for gpu in gpu_examples() if serves(with_ptx, gpu)]
        return sorted({*named, *later})

    @property
    def uses_sm90a(self) -> bool:
        cuda = self.recipe.cuda
        if cuda.needs_sm90a is not None:
            return cuda.needs_sm90a
        builds_hopper = cuda.targets is None or HOPPER in cuda.targets
        return builds_hopper and "a" in cuda.suffixes and cuda.kernels != "fixed"

    def without_sm90a(self) -> "Plan":
        cuda = self.recipe.cuda.model_copy(update={"needs_sm90a": False})
        return replace(self, recipe=self.recipe.model_copy(update={"cuda": cuda}))

    def compiled_as(self, target: Arch) -> Arch:
        if target.gpu == HOPPER and self.uses_sm90a:
            return HOPPER_ONLY
        return target

    @property
    def compiled(self) -> tuple[Arch, ...]:
        """The targets that the build gets. 9.0+PTX stays, as 9.0a's PTX serves no other GPU."""
        with_ptx = [target for target in self.targets if target.ptx]
        targets = map(self.compiled_as, [*self.targets, *self._beyond_ptx])
        return merge_archs([*targets, *with_ptx])

    @property
    def _beyond_ptx(self) -> list[Arch]:
        """The later GPUs that need their own target, because an older PTX lacks their kernels."""
        generations = list(self.recipe.cuda.own_kernels or ())
        if self.uses_sm90a:
            generations.append(HOPPER)
        return [
            generation
            for generation in generations
            if any(target.ptx and target.ptx_runs_on(generation) for target in self.targets)
            and not why_not_compiled(generation, self.stack, self.toolkit)
        ]

    @property
    def ptx(self) -> tuple[Arch, ...]:
        ptx_only = set(self.recipe.cuda.ptx_only or ()) & set(self.targets)
        return tuple(target for target in self.compiled if target.ptx or target in ptx_only)

    @property
    def ptx_from(self) -> dict[Arch, Arch]:
        """Map each target that shares PTX to the oldest of its group, planned or not."""
        shared: dict[Arch, Arch] = {}
        for group in self.recipe.cuda.shared_ptx:
            oldest, *later = sorted(group)
            shared |= {target: oldest for target in self.compiled if target in later}
        return shared

    @property
    def virtual_targets(self) -> set[str]:
        """The PTX that cicc makes of each file, such as compute_80."""
        return {self.ptx_from.get(target, target).compute for target in self.compiled}

    @property
    def steps_per_file(self) -> int:
        """A cicc run for each PTX, and a ptxas run for each cubin."""
        return len(self.virtual_targets) + len(self.compiled)

    @property
    def gencode_flags(self) -> list[str]:
        codes = [(t, t.sm) for t in self.compiled] + [(t, t.compute) for t in self.ptx]
        return [f"-gencode=arch={target.compute},code={code}" for target, code in codes]

    @property
    def added_requirements(self) -> list[str]:
        return self.recipe_file.added_requirements(self.recipe, self.stack)

    @property
    def build_env(self) -> dict[str, str]:
        """The recipe's variables, with paths left as placeholders so that no runner shows."""
        return self.env_in({})

    def env_in(self, directories: dict[str, str]) -> dict[str, str]:
        env = {"TORCH_CUDA_ARCH_LIST": "${archs_torch}", **self.recipe.build.env}
        return {name: self.expand(value, directories) for name, value in env.items()}

    def expand(self, text: str, directories: dict[str, str] | None = None) -> str:
        values = dialects(self.compiled) | self.stack.placeholders
        values |= {"version": self.pin.version, "full_version": self.version}
        values |= {"machine": self.platform.machine}
        values |= {name: f"${{{name}}}" for name in PATH_PLACEHOLDERS} | (directories or {})
        return Template(text).substitute(values)

    @property
    def nvcc_flags(self) -> tuple[str, ...]:
        """Added to every nvcc compile. The first keeps process ids out of the object."""
        return ("--objdir-as-tempdir", *self.recipe.cuda.nvcc_flags)

    @property
    def cpu_minutes(self) -> float | None:
        cost = self.recipe.cost
        if cost.cpu_minutes_per_target is None:
            return None
        whole = len(self.virtual_targets)
        shared = len(self.compiled) - whole
        per_shared = cost.cpu_minutes_per_shared_target or cost.cpu_minutes_per_target
        return max(1, whole) * cost.cpu_minutes_per_target + shared * per_shared

    def steps_at_once(self, limits: ResourceLimits) -> int:
        """How many compilers fit in parallel, at worst."""
        by_memory = int(limits.memory / GIB / self.recipe.cost.step_memory_gib)
        return max(1, min(limits.cores, by_memory))

    @property
    def driver(self) -> int | None:
        """The oldest driver that runs the wheel on every GPU that it is for."""
        return minimum_driver(self.stack.cuda)

    @property
    def gpus_from(self) -> str:
        """Where the GPUs were named, as a user would say it."""
        is_projects = (
            self.gpu_origin == "stack" and self.recipe.gpus_on(self.stack) != self.stack.gpus
        )
        return "[tool.cuwheels]" if is_projects else self.gpu_origin

    @property
    def wheel_notes(self) -> list[str]:
        """The notes for those who install the wheel."""
        notes = [self.expand(note) for note in self.recipe.notes]
        terms = package_named(self.name).non_commercial
        if terms:
            notes.append(f"Not for commercial use: {terms}")
        if self.variant:
            notes.append(f"Variant {self.variant}: {self.recipe.variant[self.variant].about}")
        return notes

    @property
    def notes(self) -> list[str]:
        notes = self.wheel_notes
        left_out = self.source.left_out
        if left_out:
            notes.append(
                f"Left out as build output: {first_few(list(left_out))}. "
                "A file that git tracks is always packed."
            )
        unfit = self.source.unfit_patches
        if unfit:
            notes.append(
                f"Left out, since they do not apply to this source: {', '.join(unfit)}. "
                "They only save time."
            )
        if self.recipe_file.is_draft:
            notes.append(f"It has no recipe, so one was drafted: {self.recipe_file.path}")
        if not self.stack.nvcc_has_seed:
            notes.append("Reproducibility is unproven: below CUDA 12.9, nvcc has no seed option.")
        return notes

    @property
    def warnings(self) -> list[str]:
        warnings = []
        proof = self.recipe.proof
        if proof and self.recipe.is_unproven and not self.recipe_file.is_draft:
            package = f"{self.name} {self.pin.version}"
            warnings.append(f"{package} has never been built in full. {proof.detail}")
        if self.source.is_shallow:
            warnings.append(
                "This clone lacks its history, so a whole one would give another version. "
                "Run `git fetch --unshallow --tags`."
            )
        arm_only = [str(gpu) for gpu in self.served_by if gpu.gpu in ARM_GPUS]
        if arm_only and self.platform != ARM and self.gpu_origin == "--archs":
            warnings.append(
                f"GPUs of {' and '.join(arm_only)} come only in Arm machines, and this wheel is "
                f"for {self.platform.name}. Add --platform {ARM.name}."
            )
        if self.platform == ARM and ORIN in self.served_by:
            warnings.append(
                "On Orin this wheel needs a JetPack with CUDA 13. JetPack 6 is not served."
            )
        for fault in miscompiles_of_toolkit(self.stack.cuda, self.compiled):
            warnings.append(f"A known compiler bug: CUDA {self.stack.cuda} {fault}.")
        return warnings


def make_plan(
    recipe_file: RecipeFile,
    stack_file: StackFile,
    request: GpuRequest | None = None,
    python: str | None = None,
    source: SourceChoice | None = None,
    toolkit: Toolkit | None = None,
    variant: str = "",
    build_number: int = 0,
    platform: Platform = HOST_PLATFORM,
) -> Plan:
    """Plan one wheel. `toolkit` is what an installed nvcc reports, which wins over our tables."""
    stack = stack_file.stack.on(platform)
    python = check_python_version(python or stack.pythons[0])
    toolkit = toolkit or known_toolkit(stack.cuda)
    check_stack(stack, [python], toolkit)
    source = source or recipe_file.source or SourceChoice.of(recipe_file.recipe.pin_for(stack))
    recipe = recipe_file.recipe.applied(stack, platform, source, variant)
    recipe = recipe.model_copy(update={"proof": _proof(recipe, source.pin, platform)})
    recipe.check_python(python)
    recipe_file.added_requirements(recipe, stack)  # a recipe that it follows may have no pin
    if recipe.is_torch and not stack.torch_recipe:
        raise BadInput(
            f"{stack_file.name} takes a torch that is already built.",
            "Leave out --stack, or name a stack that has `torch-recipe`.",
        )

    choice = TargetChoice(recipe, stack, toolkit)
    origin = request.origin if request else "stack"
    served_by = choice.for_request(request)
    tag = replace(stack.local_tag, label=source.label, variant=variant)
    if recipe.is_torch:
        tag = replace(tag, torch="")
    targets = targets_serving(served_by, recipe.cuda)
    if targets != targets_serving(choice.by_default(), recipe.cuda):
        tag = replace(tag, targets=targets)
    elif origin == "record":  # it lists only the targets, but its name claims all default GPUs
        served_by = choice.by_default()
    version = Version(source.pin.version).public
    if recipe.wheel.local_tag:
        version += f"+{tag}"
    return Plan(
        recipe_file,
        stack_file,
        recipe,
        source,
        python,
        platform,
        origin,
        served_by,
        version,
        variant,
        build_number,
        toolkit,
    )


def torch_plan(plan: Plan) -> Plan | None:
    """The build that has to come first, on a stack whose torch comes from a recipe."""
    recipe_file = None if plan.recipe.is_torch else plan.stack_file.torch_recipe()
    if recipe_file is None:
        return None
    return make_plan(recipe_file, plan.stack_file, python=plan.python, platform=plan.platform)


def _proof(recipe: Recipe, pin: Pin, platform: Platform) -> Proof | None:
    if pin.unproven:
        detail = f"For {pin.version}, only the patches have been tried."
    elif recipe.proof and platform.name not in recipe.proof.platforms:
        detail = f"No wheel for {platform.name} has been made from it."
    else:
        return recipe.proof
    return Proof(level="not yet built", detail=detail)

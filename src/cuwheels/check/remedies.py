"""Ways to get a package that fits a user's torch: a published wheel first, and then a build."""

import platform
import shlex
from dataclasses import dataclass

from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch
from cuwheels.model.base import as_version
from cuwheels.model.facts import (
    cuda_in_name,
    known_toolkit,
    matching_pairings,
    minimum_driver,
    release_for_torch,
    torch_index,
)
from cuwheels.model.packages import Package, package_named

NEWEST_COMMON_GPU = Arch(12, 0)
MOST_TORCH_RANGES = 2


@dataclass(frozen=True)
class Setup:
    """What is known of a user's environment, from probing it or from a log."""

    torch: str | None = None
    """Its version, with a local tag unless it is PyPI's."""
    cuda: str | None = None
    python: str | None = None
    gpus: tuple[Arch, ...] = ()
    driver: int | None = None
    system: str = "linux"
    executable: str = "PYTHON"
    is_elsewhere: bool = False
    """The GPUs are not this machine's, so a build has to be told of them."""
    lacks_cuda_torch: bool = False


def matching_wheel(package: Package, setup: Setup, installed: str | None = None) -> str | None:
    """Say how to install a published wheel for this torch, if one is known to exist."""
    release = None
    if setup.torch:
        release = release_for_torch(package.name, setup.torch)
    if release and setup.torch and not setup.lacks_cuda_torch:
        pypi_cuda = release_for_torch("cuda", setup.torch)
        cuda = setup.cuda or cuda_in_name(setup.torch)
        install = f"pip install --force-reinstall --no-deps {package.name}=={release}"
        # PyPI's torch for Windows has no CUDA, and neither have the wheels that go with it.
        fits_pypi = setup.system == "linux" and cuda in (None, pypi_cuda)
        if not package.torch_index and cuda and pypi_cuda:
            fits_pypi = setup.system == "linux" and Version(cuda).major == Version(pypi_cuda).major
            install = f"pip install {package.name}=={release}"
        if fits_pypi and release != installed:
            return f"Install the release for torch {setup.torch}: `{install}`."
        if package.torch_index and cuda and not fits_pypi:
            index = f"--index-url {torch_index(cuda)}"
            return f"Install the build for torch {setup.torch}: `{install} {index}`."
    if package.wheels and setup.system == "windows" and not package.has_windows_wheels:
        return f"The makers of {package.name} publish no wheel for Windows. Others do, or use WSL2."
    if package.wheels and not (release and release == installed):
        torch = f"torch {setup.torch}" if setup.torch else "your torch"
        return f"Look for a wheel for {torch}, its CUDA and your Python at {package.wheels}."
    return None


def cuda_torch(setup: Setup) -> str:
    """Say how to install a CUDA build of torch that suits the GPU and the driver."""
    gpu = setup.gpus[0] if setup.gpus else None
    words = ["cuwheels matrix"]
    if gpu:
        words.append(f"--gpu {gpu}")
    if setup.driver:
        words.append(f"--driver {setup.driver}")
    for torch in dict.fromkeys([setup.torch, None]):  # the user's own release, if it has one
        listed = matching_pairings(torch, None, gpu, setup.driver)
        builds = [each for each in listed if each.serves(gpu or NEWEST_COMMON_GPU)]
        if builds:
            newest = [each for each in builds if each.torch == builds[-1].torch]
            best = next((each for each in newest if each.on_pypi), newest[0])
            wanted = f'"torch=={best.torch}.*"' if torch else "torch"
            wanted += f" --index-url {torch_index(best.cuda)}"
            return (
                f"Install torch's build for CUDA {best.cuda}, and add torchvision and torchaudio "
                f"if you use them: `pip install --force-reinstall {wanted}`. "
                f"`{' '.join(words)}` lists the others."
            )
    return (
        "No build of torch 2.7 or later is known to suit this GPU and driver, so take an older one."
    )


def replacement_advice(name: str, installed: str | None, setup: Setup) -> str:
    """Say how to replace a package that does not fit this torch, the cheapest way first."""
    wheel = matching_wheel(package_named(name), setup, installed)
    return " ".join(filter(None, [wheel, build_advice(name, setup)]))


def build_advice(name: str, setup: Setup) -> str:
    """Give the command that builds and installs a package, or why that would be refused."""
    try:
        return offer_build(name, setup)
    except BadInput as error:
        return f"cuwheels cannot build it here: {error.message}"


def offer_build(name: str, setup: Setup) -> str:
    """Give the command. It is planned as far as `setup` allows, so that a refusal is raised now."""
    if setup.system != "linux" or platform.system() != "Linux":
        raise BadInput("it builds only on Linux.", "Use Linux or WSL2.")
    if setup.lacks_cuda_torch:
        raise BadInput("the environment has no CUDA build of torch.", "Install one.")
    # These work only on Linux, and `explain` has to work anywhere.
    from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack, recipe_names
    from cuwheels.plan.plan import make_plan
    from cuwheels.plan.stacks import stack_for_torch
    from cuwheels.plan.targets import GpuRequest

    recipes = map(load_recipe, sorted(recipe_names(), key=lambda other: other != name))
    recipe = next((r for r in recipes if name in (r.name, *r.recipe.wheel_names)), None)
    stack_file = load_stack(DEFAULT_STACK)
    python = setup.python or stack_file.stack.pythons[0]
    condition = ""
    if setup.cuda and not known_toolkit(setup.cuda):
        raise BadInput(f"it has no toolkit for CUDA {setup.cuda}.", "Take another torch.")
    torch = as_version(setup.torch or "")
    if torch:
        cuda = setup.cuda or cuda_in_name(str(torch))
        if not cuda and not torch.local:
            cuda = release_for_torch("cuda", str(torch))
        if not cuda:
            raise BadInput(f"torch {torch} is not known as a CUDA build.", "Install one.")
        stack_file = stack_for_torch(torch, cuda, python)
    elif recipe and all(pin.torch for pin in recipe.recipe.pin):
        ranges = [pin.torch for pin in recipe.recipe.pin]
        if len(ranges) > MOST_TORCH_RANGES:
            raise BadInput("its version depends on torch's.", "Name the torch.")
        condition = f" for torch {' or '.join(map(str, ranges))}"
    needed = minimum_driver(stack_file.stack.cuda)
    if recipe:
        gpus = None
        if setup.gpus:
            gpus = GpuRequest(setup.gpus, "your GPUs")
        needed = make_plan(recipe, stack_file, gpus, python if torch else None).driver
    if torch and setup.driver and needed and setup.driver < needed:
        raise BadInput(f"the wheel would need driver {needed}, not {setup.driver}.", "Update it.")
    # The package may be private, and then PyPI's package of that name is someone else's.
    source = recipe.name if recipe else f"/path/to/source/of/{name}"
    words = ["cuwheels", "build", source, "--env", setup.executable]
    if setup.is_elsewhere and setup.gpus:
        words += ["--archs", " ".join(map(str, setup.gpus))]
    return f"To build it{condition}: {shlex.join([*words, '--install'])}"

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_findings, show_json
from cuwheels.doctor.choosing import choose
from cuwheels.doctor.gpus import check_hardware, read_hardware
from cuwheels.doctor.offers import offered
from cuwheels.doctor.running import probing
from cuwheels.doctor.setting import Setting
from cuwheels.errors import BadInput
from cuwheels.inputs.environment import read_environment, usual_python
from cuwheels.pipeline.for_environment import install_in, torch_of
from cuwheels.spec.catalog import load_recipe, recipe_names


def install(
    *names: str,
    index: Annotated[
        str, Parameter(help="A published site, a package index, or a folder such as dist.")
    ],
    env: options.EnvOption = None,
    gpu: options.GpuOption = None,
    driver: options.DriverOption = None,
    json: options.JsonOption = False,
) -> None:
    """Install the wheels that fit your torch, Python and GPU. Nothing is compiled.

    Example: `cuwheels install flash-attn --index https://example.org/wheels`
    """
    if not names:
        raise BadInput("No package was named.", "Name one, as in `cuwheels install flash-attn`.")
    wanted = [requirement for name in names for requirement in _requirements(name)]
    hardware, environment = read_hardware(gpu, driver), read_environment(env or usual_python())
    torch_of(environment)
    cache, wheels, findings = Cache.default(), [], list(check_hardware(hardware))
    with (
        Display() as display,
        probing(environment) as probe,
        tempfile.TemporaryDirectory(dir=cache.folder("tmp")) as folder,
    ):
        if failure := probe.failure:
            raise BadInput(f"torch cannot be imported: {failure.summary}", "Run `cuwheels doctor`.")
        setting = Setting(environment, probe.torch, hardware)
        for each in wanted:
            offers = offered(index, each.name)
            wheel, own = choose(each, offers, setting, probe.loaded, Path(folder), display)
            wheels.append(wheel)
            findings += own
        display.stage(f"install into {environment.executable}")
        install_in(environment, wheels, cache)
    if json:
        files = [wheel.name for wheel in wheels]
        show_json({"ok": True, "installed": files, "findings": list(map(asdict, findings))})
        return
    show_findings(findings)
    show("\n".join(f"Installed {wheel.name}" for wheel in wheels))


def _requirements(text: str) -> list[Requirement]:
    """A recipe may give several wheels, under other names than its own."""
    try:
        asked = Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"'{text}' is not a package.", "Write it like flash-attn==2.8.3.") from None
    name = canonicalize_name(asked.name)
    tagged, *beside = load_recipe(name).recipe.wheel_names if name in recipe_names() else [name]
    return [Requirement(f"{tagged}{asked.specifier}"), *map(Requirement, beside)]

"""Whether an installer would take a wheel, and what it would do to torch."""

from collections.abc import Iterable, Iterator, Sequence, Set

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.binary.wheel import open_wheel
from cuwheels.diagnose.findings import Finding
from cuwheels.doctor.setting import Setting
from cuwheels.inputs.environment import Environment
from cuwheels.inputs.releases import as_version
from cuwheels.verify.archive import disagreements
from cuwheels.verify.requirements import comes_with_torch
from cuwheels.verify.subject import Subject, active
from cuwheels.verify.tags import oldest_glibc, suits_python


def check_fit(wheel: Subject, together: Sequence[Subject], setting: Setting) -> Iterator[Finding]:
    environment, fix = setting.environment, setting.build_command(wheel.name)
    with open_wheel(wheel.path) as opened:
        for problem in disagreements(wheel, opened):
            yield Finding("metadata", f"{wheel.path.name}: {problem}.", "Restore the file's name.")
    if why := why_not_installable(wheel.tags, environment):
        yield Finding(why[0], f"{wheel.name} is {why[1]}.", fix)
    ours = {other.name: other.version for other in together}
    versions = environment.packages | ours
    for requirement, has in unmet_requirements(wheel.requirements, versions, environment):
        name = canonicalize_name(requirement.name)
        message = f"{wheel.name} requires {requirement}"
        if name in ours:
            yield Finding("version-conflict", f"{message}, not {has}.", fix)
        elif has and comes_with_torch(name):
            yield Finding(
                "replaces-torch", f"{message}, so installing it replaces {name} {has}.", fix
            )


def why_not_installable(tags: Set[Tag], environment: Environment) -> tuple[str, str] | None:
    """A finding's code, and the reason."""
    listed = ", ".join(sorted(map(str, tags)))
    own = {t for t in tags if t.platform == "any" or t.platform.endswith(f"_{environment.machine}")}
    own = {tag for tag in own if tag.platform.startswith(("any", "linux", "manylinux"))}
    if not suits_python(own, environment.python):
        return (
            "python-tag",
            f"for {listed}, not Python {environment.python} on {environment.machine}",
        )
    oldest = oldest_glibc(own)
    if environment.glibc and oldest > Version(environment.glibc):
        return "glibc", f"for glibc {oldest} or later, and this system has {environment.glibc}"
    return None


def unmet_requirements(
    requirements: Iterable[Requirement], versions: dict[str, str], environment: Environment
) -> Iterator[tuple[Requirement, str | None]]:
    """Each with the version that there is, if any."""
    for requirement in active(requirements, environment.python.removesuffix("t")):
        has = versions.get(canonicalize_name(requirement.name))
        if not (has and as_version(has) and requirement.specifier.contains(has, prereleases=True)):
            yield requirement, has

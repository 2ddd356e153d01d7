"""Why one of NVIDIA's libraries, symbols or headers is missing, for `explain` and `doctor`."""

from dataclasses import dataclass

from packaging.requirements import Requirement

from cuwheels.check.remedies import Setup
from cuwheels.check.torch_pins import (
    is_accepted,
    is_ever_pinned,
    pins_of,
    torches_accepting,
    written,
)
from cuwheels.model.facts import release_for_torch
from cuwheels.model.nvidia import (
    Component,
    NvidiaPackage,
    Omission,
    first_version_with,
    omissions,
    release_without,
)


@dataclass(frozen=True)
class Advice:
    cause: str
    fix: str


@dataclass(frozen=True)
class NvidiaAdvisor:
    setup: Setup
    package: str
    """The one that needs what is missing."""
    refit: str
    """How to get another build of it."""

    def missing_library(self, component: Component, library: str) -> Advice:
        holders = component.packages_with(library)
        if not holders:
            cause = f"That is another version of {component.title} than torch 2.4 and later use."
            return Advice(cause, f"Take a release for your torch's CUDA. {self.refit}")
        cuda = self._cuda_major
        if cuda and cuda not in holders:
            cause = f"It was built for CUDA {max(holders)}, and torch has CUDA {cuda}."
            return Advice(cause, self._match_cuda(max(holders)))
        holder = holders[cuda or max(holders)]
        names = holder.name if cuda else " or ".join(each.name for each in holders.values())
        on_path = f"add site-packages/{holder.directory}/lib to LD_LIBRARY_PATH"
        if not self._torch_brings(component):
            cause = f"That is part of {component.title}, in {names}, which torch does not bring."
            fix = f'Run `pip install "{holder.requirement}"`, and {on_path}.'
            release = release_without(library, self.package, self.setup.torch)
            if release:
                fix += f" Or take {release}, which does not need it."
            return Advice(cause, fix)
        if cuda:
            cause = f"torch brings it in {names}, which is missing or is not on the loader's path."
            restore = self._restore(component)
            fix = f"Import torch first, or {on_path}. If it is not there, {restore}"
            return Advice(cause, fix)
        cause = f"It is in {names}. Most often torch is for another CUDA, or for none."
        fix = f"If torch has that package, import torch first, or {on_path}."
        if len(holders) == 1:
            fix += f" {self._match_cuda(max(holders))}"
        return Advice(cause, fix)

    def missing_symbol(self, component: Component, symbol: str) -> Advice:
        """For a symbol that another package than torch needs."""
        needed = first_version_with(symbol)
        if not needed:
            cause = f"It was built with another version of {component.title} than was loaded."
            pin = self._pin(component)
            if pin:
                cause += f" torch {self.setup.torch} requires {pin}."
            return Advice(cause, f"Take other toolkits off LD_LIBRARY_PATH. {self.refit}")
        pins = pins_of(self.setup)
        cause = f"That is in {needed}"
        if needed.name in pins and is_accepted(needed, pins):
            cause += f", as torch brings, but an older {component.title} was loaded."
            return Advice(cause, self.shadowed(component).fix)
        torches = torches_accepting([needed])
        if needed.name in pins:
            cause += f", but torch {self.setup.torch} requires {self._pin(component)}."
        else:
            cause += f", which only {torches} brings."
        release = release_without(symbol, self.package, self.setup.torch)
        if release:
            return Advice(cause, f"Take {release}, which does not need it. Or install {torches}.")
        return Advice(cause, f"Take an older release of {self.package}, or install {torches}.")

    def shadowed(self, component: Component) -> Advice:
        """For torch's own libraries, when they got another version than they were built with."""
        cause = f"Another version of {component.title} was loaded than the one that torch brings."
        fix = "Take other copies off LD_LIBRARY_PATH, and import torch first."
        directories = {each.directory for each in component.packages.values()}
        if len(directories) == 1:
            fix += " Its packages for two CUDAs overwrite each other, so uninstall all of them."
            return Advice(cause, f"{fix} Then {self._restore(component)}")
        return Advice(cause, f"{fix} If that is not it, {self._restore(component)}")

    def missing_from_torch(self, component: Component) -> Advice:
        """For a library without which torch does not import."""
        names = self._names(component)
        cause = f"It brings that in {names}, which is missing or in another directory than torch."
        restore = self._restore(component)
        return Advice(cause, restore[0].upper() + restore[1:])

    def mixed_sublibraries(self, component: Component) -> Advice:
        """For a library whose parts are of two versions."""
        usual = self.shadowed(component)
        pins = pins_of(self.setup)
        holder = self._holder(component)
        for omission in omissions():
            if holder and holder.name in pins:
                if holder.name in omission.names and omission.version in pins[holder.name]:
                    return omitted_library(holder.name, omission)
                continue
            name = (holder or component.packages[max(component.packages)]).name
            if name in omission.names:
                known = omitted_library(name, omission)
                cause = f"{usual.cause} Or: {known.cause}"
                return Advice(cause, f"{usual.fix} With {omission.version}: {known.fix}")
        return usual

    def missing_header(self, component: Component) -> Advice:
        holder = self._holder(component)
        holders = [holder] if holder else self._current(component)
        places = " or ".join(dict.fromkeys(f"site-packages/{h.directory}" for h in holders))
        cause = f"Of NVIDIA's pip packages, {self._names(component)} has it."
        paths = f"add the include directory of {places} to CPATH"
        if component.libraries:
            paths += ", and its lib to LIBRARY_PATH"
        if self._torch_brings(component):
            return Advice(cause, f"torch brings that package, so {paths}.")
        return Advice(cause, f"Install the version of it that goes with your nvcc, and {paths}.")

    @property
    def _cuda_major(self) -> int | None:
        cuda = self.setup.cuda
        if not cuda and self.setup.torch and "+" not in self.setup.torch:
            cuda = release_for_torch("cuda", self.setup.torch)
        return int(cuda.partition(".")[0]) if cuda else None

    def _holder(self, component: Component) -> NvidiaPackage | None:
        return component.packages.get(self._cuda_major or 0)

    def _current(self, component: Component) -> list[NvidiaPackage]:
        """Its packages for the two newest CUDA majors."""
        return list(component.packages.values())[-2:]

    def _names(self, component: Component) -> str:
        holder = self._holder(component)
        if holder:
            return holder.name
        return " or ".join(each.name for each in self._current(component))

    def _pin(self, component: Component) -> str | None:
        holder = self._holder(component)
        pins = pins_of(self.setup)
        if holder and pins.get(holder.name):
            return written(holder.name, pins[holder.name])
        return None

    def _torch_brings(self, component: Component) -> bool:
        pins = pins_of(self.setup)
        names = [each.name for each in component.packages.values()]
        if any(name.startswith("nvidia-") for name in pins):
            return any(name in pins for name in names)
        return any(map(is_ever_pinned, names))

    def _restore(self, component: Component) -> str:
        pin = self._pin(component)
        if pin:
            return f'run `pip install --force-reinstall --no-deps "{pin}"`.'
        names = self._names(component)
        return f"install torch again with --force-reinstall, which restores its {names}."

    def _match_cuda(self, cuda: int) -> str:
        return (
            f"Install a torch for CUDA {cuda} (`cuwheels matrix` lists them), or a build of "
            f"{self.package} for your torch's CUDA. A link to another version will not work. "
            f"{self.refit}"
        ).strip()


def omitted_library(name: str, omission: Omission) -> Advice:
    torches = torches_accepting([Requirement(f"{name}>={omission.fixed_in}")])
    cause = (
        f"{name} {omission.version} leaves out {omission.library}, so the loader takes that from "
        "another version on the system, even with no LD_LIBRARY_PATH."
    )
    fix = (
        f"Remove the system's copy, which `ldconfig -p` lists. Or install {torches}, which brings "
        f"a version that has it ({omission.fixed_in} and later do). Installing {omission.version} "
        "again does not help."
    )
    return Advice(cause, fix)

"""Resolving what an index's wheels need from PyPI, at the versions that they were verified with."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.metadata import parse_email

from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed, Unresolvable
from cuwheels.fetch import pypi
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.lock import LATER_GLIBC, OLDEST_GLIBC, PypiPackage, TorchSource
from cuwheels.plan.catalog import StackFile, load_recipe, load_stack, recipe_names
from cuwheels.plan.lock_store import LockStore, python_lock
from cuwheels.publish.backends import Backend
from cuwheels.publish.entries import GivenFiles
from cuwheels.publish.offers import Offer
from cuwheels.publish.pylock import Package


@dataclass(frozen=True)
class DependencyResolver:
    backend: Backend
    given: GivenFiles
    ctx: Context

    def __call__(self, offer: Offer) -> list[Package] | None:
        """None if that fails, since the wheels are still of use one by one."""
        try:
            return self._resolve(offer)
        except (BadInput, FetchFailed, Unresolvable) as error:
            self.ctx.events.warning(f"{offer.pylock_path} has no dependencies. {error}")
            return None

    def _resolve(self, offer: Offer) -> list[Package]:
        ours = offer.with_torch
        built = offer.built
        wanted = [f"torch=={built.torch}"] if built else []
        for entry in ours.values():
            metadata = self.backend.read(f"{entry.path}.metadata") or b""
            wanted += parse_email(metadata)[0].get("requires_dist", [])
        stack = next(iter(ours.values())).stack
        stack_file = load_stack(self.given.stack(stack) or stack)
        locked = list({p.name: p for p in self._locked(offer, stack_file)}.values())
        torch = TorchSource()
        if "torch" not in ours:
            torch = stack_file.torch_source(offer.python, offer.platform)

        def attempt(keep: list[PypiPackage], glibc: str) -> list[Package]:
            where = offer.python, offer.platform, self.ctx
            return pypi.pylock_packages(wanted, *where, keep, torch, glibc, without=ours)

        # As in `verify`: a wheel may need more than its lock has, and only torch's own must stay.
        with suppress(Unresolvable):
            return attempt(locked, OLDEST_GLIBC)
        return attempt([p for p in locked if comes_with_torch(p.name)], LATER_GLIBC)

    def _locked(self, offer: Offer, stack_file: StackFile) -> Iterator[PypiPackage]:
        """What the stack locks for torch, and then for the checks of the offer's recipes."""
        recipes = [*self.given.recipes, *map(load_recipe, recipe_names())]
        names = [each.name for each in recipes if each.recipe.wheel_name in offer.wheels]
        groups = {python_lock(offer.python): "torch"}
        groups |= {python_lock(offer.python, name): "check" for name in names}
        for name, group in groups.items():
            lock = LockStore(stack_file, offer.platform).read(name)
            if lock:
                yield from lock.pypi.get(group, ())

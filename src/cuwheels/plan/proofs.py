"""Remembering that an unproven recipe has given a wheel on this machine."""

from dataclasses import replace
from pathlib import Path

from cuwheels.context import Context
from cuwheels.model.recipe import Proof
from cuwheels.plan.plan import Plan
from cuwheels.util import json_digest


def remember_success(plan: Plan, ctx: Context) -> None:
    _marker(plan, ctx).touch()


def with_remembered_success(plan: Plan, ctx: Context) -> Plan:
    if not (plan.recipe.is_unproven and _marker(plan, ctx).exists()):
        return plan
    proof = Proof(level="built and verified", detail="On this machine.")
    return replace(plan, recipe=plan.recipe.model_copy(update={"proof": proof}))


def _marker(plan: Plan, ctx: Context) -> Path:
    digest = json_digest([plan.recipe_digest, plan.pin.identity, plan.platform.name])
    return ctx.cache.directory("proven") / f"{plan.name}-{digest[:16]}"

from dataclasses import replace

from cuwheels.cache import Cache
from cuwheels.cli import destination, options
from cuwheels.cli.builder import Builder
from cuwheels.cli.destination import AS_THEY_ARE, Pages, show_published
from cuwheels.cli.display import Display
from cuwheels.cli.planning import DEFAULTS, What
from cuwheels.cli.running import AS_USUAL, How
from cuwheels.cli.time_limit import stopping_within
from cuwheels.errors import BadInput
from cuwheels.inputs.source_locking import refuse_unpinned
from cuwheels.pipeline.candidates import Known
from cuwheels.pipeline.publishing import Checks, publish
from cuwheels.pipeline.schedule import unpublished
from cuwheels.release.local import wheels_in
from cuwheels.release.uploading import published


def release(
    *recipes: str,
    to: destination.ToOption,
    what: What = DEFAULTS,
    how: How = AS_USUAL,
    site: destination.SiteOption = None,
    pages: Pages = AS_THEY_ARE,
    dry_run: destination.DryRunOption = False,
    allow_partial: destination.PartialOption = False,
    allow_host: destination.HostOption = False,
    allow_untested: destination.UntestedOption = False,
    json: options.JsonOption = False,
) -> None:
    """Build what is not yet published, verify it together, and publish it.

    With no recipe named, it takes all that suit the stack. TORCH_CUDA_ARCH_LIST is ignored.

    Example: `cuwheels release xformers causal-conv1d --python 3.12,3.13 --to site`
    """
    if what.env or what.source:
        raise BadInput("A release is built from pins alone.", "Leave out --env and --source.")
    if what.archs and not allow_partial:
        raise BadInput(
            "A release serves its stack's GPUs.", "Drop --archs, or add --allow-partial."
        )
    with stopping_within(how.time_limit):
        cache, where = Cache.default(how.offline), pages.destination(to, site, dry_run)
        what = replace(what, reads_environment=False)
        plans, skipped = (
            (what.plans(recipes, None, cache), []) if recipes else what.every_plan(cache)
        )
        with Display() as display:
            for skip in skipped:
                display.note(str(skip))
        missing = unpublished(plans, published(where.target))
        for plan in missing:
            refuse_unpinned(plan, cache)
        chosen = how.for_pipeline(is_pinned_source=not what.ref)
        builder = Builder(replace(chosen, isolated_only=not allow_host), cache)
        built = {wheel.absolute() for plan in missing for wheel in builder.build(plan).wheels}
        # Whatever else lies in the folder is no part of this release, but for its stack's torch.
        folders = {wheel.parent for wheel in built}
        torches = [w for f in folders for w in wheels_in(f) if w.name.startswith("torch-")]
        known = Known([plan.recipe_file for plan in plans], [plan.stack_file for plan in plans])
        checks = Checks(how.runner, allow_partial, allow_host, allow_untested)
        with Display() as display:
            wheels = sorted({*built, *torches})
            result = publish(wheels, how.out, where, known, checks, cache, display)
    show_published(*result, dry_run, json)

"""Compiling one share of a build's CUDA files into the cache.

Only the build system knows those files. So it runs twice: with every CUDA file left empty, to list
them, and then with this shard's files compiled.
"""

from dataclasses import dataclass, replace

from cuwheels.cache import Cache
from cuwheels.compile.shares import Shard
from cuwheels.compile.tally import Tally
from cuwheels.errors import BuildFailed
from cuwheels.events import Events
from cuwheels.pipeline.build import Options, with_locked_inputs
from cuwheels.pipeline.compiling import compile_share, helpers_for
from cuwheels.pipeline.prepare import build_site, start_runner
from cuwheels.pipeline.room import check_room
from cuwheels.plan import Plan


@dataclass(frozen=True)
class Share:
    files: int
    of_files: int
    tally: Tally


def compile_shard(
    plan: Plan, shard: Shard, options: Options, cache: Cache, events: Events
) -> Share:
    plan, locks = with_locked_inputs(plan, options, cache, events)
    check_room(plan, cache, events, has_cluster=bool(options.cluster))
    runner = start_runner(options.runner, plan.stack_file, locks.toolchain, cache, events)
    with helpers_for(locks, options.remote, options.cluster, events) as helpers:

        def run(share: list[str]) -> tuple[Tally, BuildFailed | None]:
            with build_site(plan, locks, runner, cache, events) as site:
                only = replace(helpers, share=share)
                return compile_share(plan, site, options.limits, cache, events, only)

        events.note(f"Shard {shard}: listing the CUDA files.")
        listing, failure = run([])
        if failure and not listing.left_out:
            raise failure
        sources = set(listing.left_out)
        share = shard.share_of(sources, plan.recipe.cost.file_seconds)
        events.note(f"Shard {shard}: {len(share)} of {len(sources)} CUDA files.")
        tally, failure = run(share) if share else (Tally(), None)
    # Linking or packaging may well fail without the other files.
    if failure and not set(share) <= set(tally.compiled):
        raise failure
    return Share(len(share), len(sources), tally)

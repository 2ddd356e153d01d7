"""A shard: compiling one share of a build's CUDA files into the cache."""

from dataclasses import dataclass

from cuwheels.build.options import BuildOptions
from cuwheels.build.pipeline import PartialBuild, pipeline
from cuwheels.build.sharding import Shard
from cuwheels.compiler.server import SourceFile, StepStats
from cuwheels.compiler.serving import Services
from cuwheels.context import Context
from cuwheels.errors import BuildFailed
from cuwheels.plan.resolve import Build


@dataclass(frozen=True)
class CompiledShard:
    shard: Shard
    files: int
    of_files: int
    stats: StepStats


def compile_shard(
    build: Build, options: BuildOptions, ctx: Context, services: Services
) -> CompiledShard:
    """Run the build twice, since only the build system knows the files.

    The first run leaves every CUDA file out, and lists them. The second compiles this shard's.
    """
    shard = options.shard
    assert shard

    def compile_only(share: list[str]) -> StepStats:
        def should_compile(file: SourceFile) -> bool:
            return not file.is_cuda or file.source in share

        def excuses(failure: BuildFailed, stats: StepStats) -> bool:
            """Linking or packaging may well fail without the other files."""
            return bool(stats.left_out) and set(share) <= set(stats.compiled)

        files = PartialBuild(should_compile, excuses, len(share))
        with pipeline(build, options, ctx, services, files) as result:
            return result.stats

    ctx.events.note(f"Shard {shard}: listing the CUDA files.")
    sources = set(compile_only([]).left_out)
    share = shard.share_of(sources, build.plan.recipe.cost.file_seconds)
    ctx.events.note(f"Shard {shard}: {len(share)} of {len(sources)} CUDA files.")
    stats = compile_only(share) if share else StepStats()
    return CompiledShard(shard, len(share), len(sources), stats)

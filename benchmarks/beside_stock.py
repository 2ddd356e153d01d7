"""The benchmarks that run cuwheels beside the stock build. Each yields rows of one table."""

import re
from dataclasses import dataclass

from benchmarks.cgroup import memory_limit
from benchmarks.flash_files import FLASH_HEAD_SIZES, FLASH_HOST_FILE, flash_files
from benchmarks.kernel_report import report_kernels
from benchmarks.measure import Bench, empty_cache
from benchmarks.sampling import SAMPLES, group_name, plan_of, with_table
from benchmarks.simulate import costs_of, sources_of
from benchmarks.virtual_build import ScheduledBuild, best_stock, stages_of
from cuwheels.compiler.costs import Cost, Costs
from cuwheels.machine import usable_cores
from cuwheels.util import GIB

SMALL_MEMORY = 6 * GIB
# The recipe joins half of this size's files in pairs, as it does half of all files.
SAMPLED_HEAD_SIZE = 192
# Host files come in about the same proportion as in the whole package.
GSPLAT_SAMPLE = [*SAMPLES["gsplat"], "Intersect.cpp"]  # ext.cpp is always built
SCATTER_SAMPLE = ["segment_csr_cuda.cu", "segment_csr_cpu.cpp", "segment_csr.cpp"]
# Every second op, and one of the two large files that bind them all. Each op has a C++ file that
# registers it, and may have one for the CPU.
MMCV_OPS = """
    active_rotated_filter ball_query bezier_align border_align box_iou_rotated carafe_naive
    contour_expand correlation deform_conv diff_iou_rotated focal_loss fused_bias_leakyrelu
    gather_points info knn min_area_polygons ms_deform_attn nms_quadri pixel_group
    points_in_polygons psamask riroi_align_rotated roi_align_rotated roiaware_pool3d
    rotated_feature_align sparse_indice sparse_pool_ops spconv_ops three_interpolate tin_shift
    voxelization pybind
"""
HOST_SAMPLES = {
    "mmcv": MMCV_OPS.split(),
    "torch-sparse": ["convert", "ego_sample", "metis", "relabel", "saint", "spmm"],
}


@dataclass(frozen=True)
class Row:
    case: str
    ours: float
    peer: float
    unit: str
    peer_name: str

    def cells(self):
        ours = f"{self.ours:,.1f} {self.unit}"
        peer = f"{self.peer:,.1f} {self.unit}, {self.peer_name}"
        return self.case, ours, peer, f"{self.ours / self.peer:.3f}"


def flash_attn(display):
    """One whole group of each kind of file, and from that the whole build on larger machines."""
    plan = plan_of("flash-attn")
    sources = [FLASH_HOST_FILE, *flash_files([SAMPLED_HEAD_SIZE])]
    ours, stock = side_by_side(plan, Bench(sources, display))
    yield from rows_of("flash-attn SAMPLE", ours, stock)
    yield from whole_flash_attn(plan, costs_of(ours.runs), stock.steps)


def one_more_target(display):
    sources = [FLASH_HOST_FILE, *SAMPLES["flash-attn"]]
    bench = Bench(sources, display)
    with empty_cache() as cache:
        bench.ours(plan_of("flash-attn", "8.0"), cache)
        ours = bench.ours(plan_of("flash-attn", "9.0"), cache)
        stock = bench.stock(plan_of("flash-attn", "9.0"), cache)
    yield Row("flash-attn SAMPLE, 9.0 after 8.0", ours.cpu, stock.cpu, "CPU s", _name_of(stock))


def gsplat(display):
    measured = side_by_side(plan_of("gsplat"), Bench(GSPLAT_SAMPLE, display))
    yield from rows_of("gsplat SAMPLE", *measured)


def torch_scatter(display):
    measured = side_by_side(plan_of("torch-scatter"), Bench(SCATTER_SAMPLE, display))
    yield from rows_of("torch-scatter SAMPLE", *measured)


def causal_conv1d(display):
    measured = side_by_side(plan_of("causal-conv1d"), Bench(None, display))
    yield from rows_of("causal-conv1d", *measured)


def host_code(display):
    """C++ files alone, with their precompiled headers. A third build is ours without those."""
    for recipe, ops in HOST_SAMPLES.items():
        plan = plan_of(recipe, "9.0")
        bench = Bench([f"{op}{end}" for op in ops for end in (".cpp", "_cpu.cpp")], display)
        ours, stock = side_by_side(plan, bench)
        yield Row(f"{recipe} SAMPLE of host code", ours.cpu, stock.cpu, "CPU s", _name_of(stock))
        with empty_cache() as cache:
            plain = bench.ours(with_table(plan, "build", precompiled_headers=()), cache)
        same = ours.objects.items() & plain.objects.items()
        yield Row("  identical without them", len(same), len(plain.objects), "objects", "in all")


def little_memory(display):
    """This also shows how well the simulation predicts a real build."""
    plan = plan_of("flash-attn", "9.0")
    with memory_limit(SMALL_MEMORY):
        ours, stock = side_by_side(plan, Bench([FLASH_HOST_FILE, *SAMPLES["flash-attn"]], display))
    yield Row("flash-attn SAMPLE, 9.0, 6 GiB", ours.wall, stock.wall, "s", _name_of(stock))
    files = stages_for(plan, sources_of(ours.runs), costs_of(ours.runs))
    simulated = ScheduledBuild(files, usable_cores(), SMALL_MEMORY, shipped_costs(plan)).run()
    compiles = [run for run in ours.runs if run.tool != "link" and not run.cached]
    start = min(run.started for run in compiles)
    end = max(run.started + run.seconds for run in compiles)
    yield Row("  its compiles, SIMULATED", simulated.seconds, end - start, "s", "real")


def side_by_side(plan, bench):
    """Build with nothing compiled, both ways, and print how the kernels compare."""
    with empty_cache() as cache:
        ours = bench.ours(plan, cache)
        stock = bench.stock(plan, cache)
    report_kernels(stock.kernels, ours.kernels, {target.sm for target in plan.ptx_from})
    return ours, stock


def rows_of(case, ours, stock):
    name = _name_of(stock)
    yield Row(case, ours.cpu, stock.cpu, "CPU s", name)
    yield Row("  wall time", ours.wall, stock.wall, "s", name)
    yield Row("  peak memory", ours.memory / GIB, stock.memory / GIB, "GiB", name)
    yield Row("  wheel", ours.size / 1e6, stock.size / 1e6, "MB", name)


def _name_of(stock):
    return f"stock at {stock.setting}"


def whole_flash_attn(plan, our_sample, stock_sample):
    """Simulate both builds. Our steps cost what the recipe records for them."""
    recorded = shipped_costs(plan)
    upstream = [FLASH_HOST_FILE, *flash_files(FLASH_HEAD_SIZES)]
    our_file = {source: _our_file(source, recorded) for source in upstream}
    our_files = stages_for(plan, dict.fromkeys(our_file.values()), recorded)
    stock_costs = Costs(0)
    for source in upstream:
        twin = _sampled_twin(source, our_file)
        for tool, stock_target, our_target in _steps_of(plan):
            cost = _scaled(
                recorded.expected(tool, our_file[source], our_target),
                stock_sample.expected(tool, twin, stock_target),
                our_sample.expected(tool, our_file[twin], our_target),
            )
            stock_costs.learn((tool, source, stock_target), cost)
    targets = [target.digits for target in plan.compiled]
    stock_files = [stages_of(source, targets, stock_costs) for source in upstream]
    for cores, gib in [(16, 32), (64, 128)]:
        ours = ScheduledBuild(our_files, cores, gib * GIB, shipped_costs(plan)).run()
        (jobs, threads), stock = best_stock(stock_files, cores, gib * GIB)
        case = f"flash-attn, {cores} cores, {gib} GiB, SIMULATED"
        yield Row(
            case, ours.seconds / 60, stock.seconds / 60, "min", f"stock at {jobs} x {threads}"
        )


def _our_file(source, recorded):
    """The file in which the recipe compiles one of upstream's."""
    pair = group_name(source)
    return pair if pair in recorded.sources("cicc") else source


def _sampled_twin(source, our_file):
    """A sampled file of the same kind, which is one of a pair if this one is."""
    if source == FLASH_HOST_FILE:
        return source
    kind = re.match(r"flash_\w+?_hdim", source)[0]
    is_paired = our_file[source] != source
    twins = (each for each in flash_files([SAMPLED_HEAD_SIZE]) if each.startswith(kind))
    return next(each for each in twins if (our_file[each] != each) == is_paired)


def _steps_of(plan):
    """Each tool, with a target of stock's and the one of ours that takes its place."""
    for tool in ("preprocess", "cudafe++", "fatbinary", "host"):
        yield tool, "", ""
    for target in plan.compiled:
        yield "cicc", target.compute, plan.ptx_from.get(target, target).compute
        yield "ptxas", target.sm, target.sm


def _scaled(recorded, stock, ours):
    """A step of stock's differs from ours by as much as it did in the sample."""
    memory = stock.memory * recorded.memory / ours.memory
    speed = recorded.seconds / ours.seconds if ours.seconds else 1
    later_memory = stock.later_memory * recorded.later_memory / (ours.later_memory or 1)
    return Cost(int(memory), stock.seconds * speed, int(later_memory), stock.later_seconds * speed)


def stages_for(plan, sources, costs):
    targets = [target.digits for target in plan.compiled]
    ptx_from = {real.digits: virtual.digits for real, virtual in plan.ptx_from.items()}
    return [stages_of(source, targets, costs, ptx_from) for source in sources]


def shipped_costs(plan):
    costs = Costs(int(plan.recipe.cost.step_memory_gib * GIB))
    costs.merge((plan.recipe_file.path.parent / "costs" / f"{plan.name}.json").read_bytes())
    return costs

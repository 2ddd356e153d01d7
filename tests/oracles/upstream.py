"""Run the whole gate on upstream's wheels from PyPI, and compare it with the real loader.

That tests the gate on wheels that we did not build, and shows that a recipe's expected contents and
smoke test describe the real package. Every finding is printed. Upstream's wheels are not built as
ours are, so some have true findings; only a verdict that the real loader contradicts, a missing
file or a smoke test that fails makes this fail. `check -- switches` is for the build commands.
"""

import os
import re
import sys
from dataclasses import dataclass, replace

from cuwheels.check.checker import check_files
from cuwheels.check.distribution import read_wheel
from cuwheels.check.smoke import (
    install_for_checks,
    run_gpu_check,
    run_smoke_test,
    run_smoke_tests,
    with_stub,
)
from cuwheels.check.stack_target import stack_target
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_report, show_table
from cuwheels.context import Context
from cuwheels.envs.runners.choose import start_runner
from cuwheels.envs.runners.workspace import work_dir
from cuwheels.fetch.git import git
from cuwheels.fetch.settings import share_settings
from cuwheels.model.arch import parse_archs
from cuwheels.model.findings import Code, Finding
from cuwheels.model.sources import Pin, SourceChoice
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan
from cuwheels.plan.targets import GpuRequest
from tests.oracles.real_loader import really_load
from tools.upstream_wheels import upstream_wheel


@dataclass(frozen=True)
class Upstream:
    wheel: str
    gpus: str
    """Those that upstream built it for."""
    stack: str = DEFAULT_STACK
    """One with the torch that it was built for."""
    loads_on_its_stack: bool = True


TORCH_GPUS = "7.5 8.0 8.6 9.0 10.0 12.0"
UPSTREAM = {
    "vllm": Upstream("vllm 0.23.0", f"{TORCH_GPUS} 8.9", "torch2.11.0-cu130"),
    "triton": Upstream("triton 3.7.0", "8.0 8.6 8.9 9.0 10.0 12.0"),
    "torchao": Upstream("torchao 0.17.0", "9.0 10.0 12.0"),
    "torch": Upstream("torch 2.12.0", TORCH_GPUS),
    "torchvision": Upstream("torchvision 0.27.0", f"{TORCH_GPUS}+PTX"),
    "torchaudio": Upstream("torchaudio 2.11.0", f"{TORCH_GPUS}+PTX"),
    "bitsandbytes": Upstream("bitsandbytes 0.49.2", f"{TORCH_GPUS} 8.9"),
    "mslk": Upstream("mslk-cuda-nightly 2026.4.20", "8.0 9.0 10.0 12.0", loads_on_its_stack=False),
}
# Their patches are for a torch of another CUDA minor version.
ANOTHER_MINOR = 'import torch\ntorch.version.cuda = "13.3"\n'


def plan_as_upstream_built(recipe_file, upstream):
    stack_file = load_stack(upstream.stack)
    changes = {"cuda": "13.0", "torch_recipe": "torch" if recipe_file.recipe.is_torch else None}
    stack_file = replace(stack_file, stack=stack_file.stack.model_copy(update=changes))
    source = SourceChoice(Pin.model_construct(version=upstream.wheel.split()[1]))
    gpus = GpuRequest(parse_archs(upstream.gpus), "PyPI")
    return make_plan(recipe_file, stack_file, gpus, "3.12", source)


def check_upstream(name, ctx):
    """Return the report, and on how many libraries the real loader agrees and disagrees."""
    upstream = UPSTREAM[name]
    recipe_file = load_recipe(name)
    plan = plan_as_upstream_built(recipe_file, upstream)
    dist = read_wheel(upstream_wheel(upstream.wheel, ctx.cache), plan)
    stack_file = load_stack(upstream.stack)
    locker = Locker(stack_file, plan.platform, ctx)
    # torch's recipe has no lock on this stack, so it borrows another's stub of the driver.
    locks = locker.locks(load_recipe("vllm") if plan.recipe.is_torch else recipe_file, "3.12")
    if plan.recipe.is_torch:
        locks = replace(locks, recipe=locks.recipe.model_copy(update={"pypi": {}}))
    runner_name = os.environ.get("CUWHEELS_RUNNER", "auto")
    runner = start_runner(runner_name, locks, ctx)
    with work_dir("upstream", True, ctx) as work:
        env = stack_target([dist], [locks], runner, work, ctx.cache.new_log(name), ctx)
        report = check_files([dist], env)
        workspace = with_stub(install_for_checks(env), env.driver_stub)
        # Unlike `verify`, also after errors: those may be in libraries that the package never uses.
        run_smoke_tests([dist], workspace, report)
        report.add("GPU check", dist.name, run_gpu_check(dist, workspace, None))
        agreement = compare_with_real_loader(dist, report, workspace)
        if plan.patches:
            report.add("patches", dist.name, check_patches(dist, workspace))
    return report, *agreement


def compare_with_real_loader(dist, report, workspace):
    agreed = 0
    disagreed = 0
    names = dist.plan.recipe.wheel.loaded_first
    installed = workspace.container_path("work") / "installed"
    first = [installed / b.path for b in dist.libraries if b.path.rpartition("/")[2] in names]
    for path, error in really_load(dist.libraries, workspace, first).items():
        is_refused = any(
            re.search(rf": {re.escape(path)}[ ,:]", finding.message) and finding.severity == "error"
            for finding in report.findings_of("linking")
        )
        if is_refused == bool(error):
            agreed += 1
        else:
            disagreed += 1
        if error or is_refused:
            show(f"The real loader on {path}: {error or 'it loads'}")
    return agreed, disagreed


def check_patches(dist, workspace):
    """The smoke test has to fail without them, and pass with them."""
    installed = workspace.host_path("work") / "installed"
    (installed / "sitecustomize.py").write_text(ANOTHER_MINOR)
    if not list(run_smoke_test(dist, workspace)):
        return [Finding(Code.SMOKE_TEST, f"{dist.name} needs no patch.", "Take it out.")]
    for patch in dist.plan.patches:
        depth = "-p2" if b"--- a/src/" in patch.content else "-p1"
        git(installed, "apply", depth, stdin=patch.content).check_returncode()
    return list(run_smoke_test(dist, workspace))


def main():
    share_settings()
    columns = ("contents", "linking", "smoke test", "patches")
    rows = []
    has_failed = False
    for name in sys.argv[1:] or UPSTREAM:
        upstream = UPSTREAM[name]
        with Display() as display:
            display.stage(f"check {upstream.wheel}")
            report, agreed, disagreed = check_upstream(name, Context(events=display))
        show_report(report.findings, report.summary())
        status = {check.name: check.status for check in report.checks}
        needed = ["contents", "patches", *(["smoke test"] if upstream.loads_on_its_stack else [])]
        has_failed |= disagreed > 0 or any(status.get(each) == "failed" for each in needed)
        loader = f"{agreed} of {agreed + disagreed}"
        rows.append((upstream.wheel, *(status.get(column, "") for column in columns), loader))
    show_table([("wheel", *columns, "real loader agrees"), *rows], indent="")
    return has_failed


if __name__ == "__main__":
    sys.exit(main())

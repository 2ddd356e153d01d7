"""Build what is not yet published, verify it together, and publish it.

With no recipe named, it takes all that suit the stack. TORCH_CUDA_ARCH_LIST is ignored.

Example: `cuwheels release xformers causal-conv1d --python 3.12,3.13 --to site`
"""

from dataclasses import replace

from cuwheels.build.time_limit import stopping_within
from cuwheels.cli import options
from cuwheels.cli.build_flags import DEFAULT_BUILD_FLAGS, BuildFlags
from cuwheels.cli.display import Display
from cuwheels.cli.plan_flags import DEFAULT_PLAN_FLAGS, PlanFlags
from cuwheels.cli.publishing import (
    DEFAULT_PAGE_FLAGS,
    DryRunOption,
    HostOption,
    PageFlags,
    PartialOption,
    ResultsOption,
    SiteOption,
    ToOption,
    UntestedOption,
    release_request,
    show_published,
)
from cuwheels.publish.release import release_wheels
from cuwheels.publish.rules import PublishRules


def release(
    *recipes: options.RecipesArgument,
    to: ToOption,
    plan_flags: PlanFlags = DEFAULT_PLAN_FLAGS,
    build_flags: BuildFlags = DEFAULT_BUILD_FLAGS,
    site: SiteOption = None,
    pages: PageFlags = DEFAULT_PAGE_FLAGS,
    compile_results: ResultsOption = False,
    dry_run: DryRunOption = False,
    allow_partial: PartialOption = False,
    allow_host: HostOption = False,
    allow_untested: UntestedOption = False,
    json: options.JsonOption = False,
) -> None:
    request = release_request(plan_flags, recipes)
    rules = PublishRules(build_flags.runner, allow_partial, allow_host, allow_untested)
    with stopping_within(build_flags.time_limit), Display() as display:
        destination = replace(pages.destination(to, site, dry_run), takes_results=compile_results)
        result = release_wheels(
            request,
            build_flags.build_options(),
            destination,
            rules,
            build_flags.context(display),
        )
    show_published(result, destination, json)

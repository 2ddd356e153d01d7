from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.cli.planning import DEFAULTS, What
from cuwheels.pipeline import fetch as pipeline


def fetch(*recipes: str, what: What = DEFAULTS, runner: options.RunnerOption = "auto") -> None:
    """Download all that `build --offline` and its checks need, given the same options.

    Example: `cuwheels fetch flash-attn --python 3.13`
    """
    cache = Cache.default()
    plans = what.plans(recipes, what.environment(), cache)
    with Display() as display:
        for plan in plans:
            pipeline.fetch(plan, runner, cache, display)
    show(str(cache.root))

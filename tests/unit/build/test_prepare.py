import pytest
from support.projects import NO_PIN, write_recipe

from cuwheels.build.prepare import check_disk
from cuwheels.context import Context
from cuwheels.errors import BuildFailed
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.plan import make_plan


def test_a_build_is_refused_without_the_disk_that_its_recipe_asks_for(tmp_path):
    recipe = load_recipe(str(write_recipe(tmp_path, NO_PIN, cost={"disk-gib": 900_000})))
    with pytest.raises(BuildFailed, match="needs at least 900007"):
        check_disk(make_plan(recipe, load_stack(DEFAULT_STACK)), Context().cache)

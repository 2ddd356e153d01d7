import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.projects import ROOT


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    wanted = [Requirement(text) for group in groups for text in group if "cuwheels" not in text]
    assert len(wanted) > 20
    for requirement in wanted:
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_pins_name_no_index():
    assert "://" not in (ROOT / "constraints.txt").read_text()

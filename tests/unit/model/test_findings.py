import re

from support.projects import ROOT

from cuwheels.model.findings import Code


def test_the_manual_lists_every_code():
    listed = set(re.findall(r"`([a-z0-9-]+)`", (ROOT / "docs/checking.md").read_text()))
    assert set(Code) - listed == set()

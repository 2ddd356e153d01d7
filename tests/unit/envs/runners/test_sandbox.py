import shutil
from pathlib import Path

import pytest

from cuwheels.envs.runners import sandbox


@pytest.mark.parametrize(("value", "is_named"), [("1\n", True), ("0\n", False)])
def test_apparmors_setting_is_named_when_it_forbids_the_sandbox(
    tmp_path, monkeypatch, value, is_named
):
    setting = tmp_path / sandbox.APPARMOR_SETTING.name
    setting.write_text(value)
    monkeypatch.setattr(sandbox, "APPARMOR_SETTING", setting)
    problem = sandbox.SandboxRunner(Path(shutil.which("false"))).why_unusable()
    assert ("kernel.apparmor_restrict_unprivileged_userns=0" in problem) == is_named

import os
import signal

import pytest
from hypothesis import settings

from cuwheels.fetch.settings import share_settings

# The client reads these when it is imported. No test may reach the real Hub.
os.environ.update(HF_ENDPOINT="http://127.0.0.1:0", HF_HUB_DISABLE_TELEMETRY="1")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    share_settings()
    # A background job inherits an ignored SIGINT, and so would the builds that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TORCH_CUDA_ARCH_LIST", "VIRTUAL_ENV", "CONDA_PREFIX", "CUWHEELS_STACK"):
            patch.delenv(name, raising=False)
        # In GitHub Actions, these would point the tests at the real repository.
        for name in [name for name in os.environ if name.startswith(("GITHUB_", "GH_"))]:
            patch.delenv(name)
        # Or each new cuwheels process would compile all of its modules again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("CUWHEELS_RUNNER", "sandbox")
        patch.setenv("CUWHEELS_ENGINE", "none")
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        # git refuses submodules at local paths unless the user allows them.
        patch.setenv("GIT_ALLOW_PROTOCOL", "file:http:https")
        yield

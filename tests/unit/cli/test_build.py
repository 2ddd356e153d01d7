from unittest import mock

import pytest
from support.commands import in_process

from cuwheels.errors import FetchFailed, Stopped


def test_a_stopped_build_of_all_still_lists_what_failed_and_why():
    ends = [
        FetchFailed("git failed:\nno such host\nmore", "Retry."),
        Stopped("Stopped.", "Resume."),
    ]
    with mock.patch("cuwheels.build.batch.resolve_task", side_effect=ends):
        result = in_process("build", "--all")
    assert result.code == 75
    assert result.stdout == "bitsandbytes  failed  git failed: no such host\n"


@pytest.mark.parametrize("option", ["--install", "--cluster=tcp://127.0.0.1:1", "--shard=1/2"])
def test_a_rehearsal_refuses_what_needs_a_real_build(option):
    result = in_process("build", "xformers", "--sample", "1", option)
    assert result.code == 2
    assert "--rehearse runs on this machine alone" in result.stderr

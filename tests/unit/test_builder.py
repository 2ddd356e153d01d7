from unittest import mock

from support.commands import in_process

from cuwheels.errors import FetchFailed, Stopped


def test_a_stopped_build_of_all_still_lists_what_failed_and_why():
    ends = [
        FetchFailed("git failed:\nno such host\nmore", "Retry."),
        Stopped("Stopped.", "Resume."),
    ]
    with mock.patch("cuwheels.builder.Builder.build", side_effect=ends):
        result = in_process("build", "--all")
    assert result.code == 75
    assert result.stdout == "bitsandbytes  failed  git failed: no such host\n"

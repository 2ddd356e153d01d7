from support.commands import in_process


def test_a_release_refuses_a_source_that_is_not_pinned(tmp_path):
    result = in_process("release", "xformers", "mslk", "--to", tmp_path, "--out", tmp_path)
    assert result.code == 2
    assert "cuwheels lock mslk" in result.stderr
    assert not list(tmp_path.iterdir())

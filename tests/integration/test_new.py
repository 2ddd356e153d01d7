from support.commands import in_process
from support.projects import copy_stack


def test_the_recipe_is_locked_builds_as_written_and_is_never_replaced(
    tiny, first_build, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tiny.cache.root))
    options = "--out", tmp_path, "--stack", copy_stack(tmp_path)
    recipe = in_process("new", tiny.pin["git"], *options).stdout.strip()
    assert "already exists" in in_process("new", tiny.pin["git"], *options).stderr
    built = in_process("build", recipe, "--archs", "8.0", "--json", *options)
    assert built.build["targets"] == ["sm_80"]
    assert "Locking" not in built.stderr

from pathlib import Path

from support.commands import in_process
from support.projects import NO_PIN, copy_stack, write_recipe


def test_the_recipe_is_locked_builds_as_written_and_is_never_replaced(
    tiny, first_build, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tiny.cache.root))
    options = "--out", tmp_path, "--stack", copy_stack(tmp_path)
    recipe = in_process("new", tiny.pin["git"], "--run", *options).stdout.strip()
    assert "was rehearsed for sm_80" in Path(recipe).read_text()
    assert "already exists" in in_process("new", tiny.pin["git"], *options).stderr
    built = in_process("build", recipe, "--archs", "8.0", "--json", *options)
    assert built.build["targets"] == ["sm_80"]
    assert "Locking" not in built.stderr


def test_two_recipes_of_one_name_each_keep_a_lock_beside_them(tmp_path):
    for name in ("iniconfig", "six"):
        (tmp_path / name).mkdir()
        recipe = write_recipe(tmp_path / name, NO_PIN, build={"requires": [name]})
        assert in_process("lock", recipe, "--python", "3.12").code == 0
    for name in ("iniconfig", "six"):
        (lock,) = (tmp_path / name).glob("cuwheels.lock/*/*/python3.12-tiny-ext.toml")
        assert f'name = "{name}"' in lock.read_text()

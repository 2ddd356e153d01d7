import re
import runpy

from support.projects import ROOT

from cuwheels.catalog import load_recipe, recipe_names


def test_the_generated_pages_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["command_reference"]() == (ROOT / "docs/commands.md").read_text()
    assert script["PAGES"]
    for page in script["PAGES"]:
        assert script["with_tables"](page.read_text()) == page.read_text()


def test_the_core_names_no_package():
    names = {name.replace("-", ".") for name in recipe_names()} - {"torch", "triton"}
    modules = list((ROOT / "src").rglob("*.py"))
    assert names
    assert modules
    for path in modules:
        assert not re.search(f"[\"']({'|'.join(names)})[\"']", path.read_text()), path


def test_the_example_recipe_is_valid(tmp_path):
    example = re.search("```toml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.toml").write_text(example.replace("<40 hex digits>", "0" * 40))
    assert load_recipe(str(tmp_path / "example.toml")).name == "my-ext"

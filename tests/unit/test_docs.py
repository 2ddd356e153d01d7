import re

from support.projects import ROOT

from cuwheels.plan.catalog import load_recipe, recipe_names
from tools.write_reference import PAGES, command_reference, with_tables


def test_the_generated_pages_are_current():
    assert command_reference() == (ROOT / "docs/commands.md").read_text()
    assert PAGES
    for page in PAGES:
        assert with_tables(page.read_text()) == page.read_text()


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


def test_every_link_leads_to_a_page_and_a_heading():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((\S+?)\)", page.read_text())
    ]
    assert len(links) > 100
    for page, link in links:
        name, _, anchor = link.partition("#")
        text = (page.parent / name if name else page).read_text()
        headings = re.findall(r"(?m)^#+ (.*)", text)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors, (page, link)

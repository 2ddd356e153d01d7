"""Finding recipes, stacks and patches, and reading them as editors save them."""

import pytest
from support.commands import assert_answers
from support.trees import write_files

from cuwheels.errors import BadInput
from cuwheels.plan.catalog import DATA, DEFAULT_STACK, load_recipe, load_stack

RECIPE = '''\
format = 1
name = "mine"
[[pin]]
version = "1.10"
git = "https://example.invalid/mine"
tag = "v1.10"
[build]
patches = ["a.patch"]
before = "before.py"
env = { LEVEL = "2" }
[cuda]
targets = ["8.0", "10.0"]
[check]
smoke = """
import mine
import torch
"""
'''
PATCH = "Why.\n\n--- a/f\n+++ b/f\n@@ -1 +1 @@ int f()\n-old\n+new\n"
FILES = {
    "mine.toml": RECIPE,
    "a.patch": PATCH,
    "before.py": "print(1)\n",
    "stack.toml": (DATA / f"stacks/{DEFAULT_STACK}.toml").read_text(),
}


def loaded(directory):
    recipe_file = load_recipe(str(directory / "mine.toml"))
    stack = load_stack(str(directory / "stack.toml")).stack
    return recipe_file.recipe, recipe_file.patches, recipe_file.scripts, stack


@pytest.fixture
def clean(tmp_path):
    write_files(tmp_path, FILES)
    return loaded(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_endings(clean, tmp_path, encoding, newline):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding, newline=newline)
    assert loaded(tmp_path) == clean


def test_a_recipe_with_bare_carriage_returns(clean, tmp_path):
    (tmp_path / "mine.toml").write_text(RECIPE, newline="\r")
    assert loaded(tmp_path) == clean


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.toml", '"1.10"', "1.10"),
        ("mine.toml", '"2"', "2"),
        ("mine.toml", '"8.0", "10.0"', "8.0, 10.0"),
        ("mine.toml", '"8.0", "10.0"', "80, 100"),
        ("mine.toml", '"mine"', '" mine "  '),
        ("mine.toml", '"a.patch"', '"a.patch "'),
        ("stack.toml", '"3.10"', "3.10"),
        ("stack.toml", '"3.12"', '" 3.12"'),
        ("stack.toml", 'gcc = "13"', "gcc = 13"),
        ("stack.toml", '"2.28"', "2.28"),
        ("a.patch", "+new\n", "+new"),
    ],
)
def test_numbers_and_stray_spaces(clean, tmp_path, name, old, new):
    assert old in FILES[name]
    (tmp_path / name).write_text(FILES[name].replace(old, new))
    assert loaded(tmp_path) == clean


def test_a_patch_for_a_crlf_file_keeps_its_line_endings(clean, tmp_path):
    patch = PATCH.replace("old\n+new\n", "old\r\n+new\r\n").encode()
    (tmp_path / "a.patch").write_bytes(patch)
    assert loaded(tmp_path)[1]["a.patch"].content == patch


@pytest.mark.parametrize("text", ["[" + "a." * 5000 + "a]", "b = {" + '"a".' * 5000 + "a = 1}"])
def test_a_deep_key_is_refused_before_it_is_parsed(tmp_path, text):
    (tmp_path / "r.toml").write_text(text)
    assert "line 1 has too many dots" in assert_answers("plan", tmp_path / "r.toml").stderr


def test_a_recipe_is_found_by_any_spelling_of_its_name():
    assert load_recipe("Flash_Attn").name == "flash-attn"
    assert load_recipe("flash.attn").name == "flash-attn"
    with pytest.raises(BadInput) as refusal:
        load_recipe("flash-atn")
    assert refusal.value.fix == "Did you mean 'flash-attn'?"


def test_a_patch_keeps_bytes_that_are_not_utf8(tmp_path):
    content = b"--- a/x\n+++ b/x\n@@ -1 +1 @@\n-caf\xe9\n+tea\n"
    (tmp_path / "a.patch").write_bytes(content)
    path = tmp_path / "a.toml"
    path.write_text(
        f'format = 1\nname = "a"\ncheck.smoke = "pass"\nbuild.patches = ["a.patch"]\n'
        f'[[pin]]\nversion = "1"\nsdist-sha256 = "{"0" * 64}"\n'
    )
    assert load_recipe(str(path)).patches["a.patch"].content == content

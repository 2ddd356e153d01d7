import pytest

from cuwheels.errors import BadInput
from cuwheels.plan.catalog import DATA, load_recipe

XFORMERS = (
    (DATA / "recipes/xformers.toml").read_text().replace('gpu = "checks/xformers-gpu.py"', "")
)


@pytest.mark.parametrize(
    ("old", "new", "message", "fix"),
    [
        ("sdist-sha256", "sdist-sha", "unknown key 'pin[0].sdist-sha'", "'sdist-sha256'"),
        ("[cost]", "[costs]", "unknown key 'costs'", "Did you mean 'cost'?"),
        ('name = "xformers"', "", "'name' is missing", "name on PyPI"),
        ('commit = "03b9', 'commit = "', "bad value for 'pin[0].commit'", "40 hex digits"),
        ('version = "0.0.35"', "version = true", "'pin[0].version'", "in quotes"),
        ('["numpy"]', '"numpy"', "'check.requires'", "in [brackets]"),
        ("BUILD_VERSION =", '"-S x" =', "'build.env.-S x", "Correct it"),
        ("[cuda]", '[cuda]\nnvcc-flags = ["-DA=$(id)"]', "to a shell", "Correct it"),
        ("[cost]", "#" * 2**22 + "\n[cost]", "over the limit of 4 MiB", "Check the path"),
        ('"stable"', '"loose"', "'exact', 'stable' or 'none'", "Correct it"),
        ("${version}", "${verison}", "BUILD_VERSION may only use", "placeholders"),
        ('["numpy"]', '["numpy=1"]', "'check.requires[0]'", "Correct it"),
        ("[build]\n", '[build]\npatches = ["no.patch"]\n', "'build.patches'", "relative to"),
        ("[cuda]", '[cuda]\ntargets = "8"', "'8' is not a GPU architecture", "such as"),
        ("format = 1", "format = 2", "has format 2", "Upgrade"),
        ("[cost]", "[cost", "line", "valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, old, new, message, fix):
    path = tmp_path / "mine.toml"
    assert old in XFORMERS
    path.write_text(XFORMERS.replace(old, new))
    with pytest.raises(BadInput) as refusal:
        load_recipe(str(path))
    assert str(path) in refusal.value.message
    assert message in refusal.value.message
    assert fix in refusal.value.fix

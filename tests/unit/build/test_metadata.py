import pytest

from cuwheels.build.metadata import with_fields, with_torch


def test_only_the_named_field_changes():
    text = "Name: a\nVersion: 1\nLicense: one\n  Version: folded\n\nVersion: in the body\n"
    assert with_fields(text, "Version", ["1+x"]) == text.replace("Version: 1\n", "Version: 1+x\n")


def test_a_missing_field_is_added_before_the_body():
    assert with_fields("Name: a\n\nBody", "Tag", ["b", "c"]) == "Name: a\nTag: b\nTag: c\n\nBody"
    assert with_fields("Name: a\n", "Tag", ["b"]) == "Name: a\nTag: b\n"


@pytest.mark.parametrize(
    ("abi", "first"),
    [("exact", "torch==2.12.0"), ("stable", "torch>=2.12.0"), ("none", "Torch>=2")],
)
def test_the_torch_requirement_follows_the_abi(abi, first):
    others = ["torchvision", 'torch[opt]; extra == "dev"']
    assert with_torch(["Torch>=2", *others], "2.12.0", abi) == [first, *others]

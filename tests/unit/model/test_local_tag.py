from dataclasses import replace

import pytest
from packaging.version import Version

from cuwheels.model.arch import parse_archs
from cuwheels.model.local_tag import LocalTag

ORDINARY = LocalTag("", "2.12.0", "cu133")


@pytest.mark.parametrize(
    ("text", "tag"),
    [
        ("torch2.12.0.cu133", ORDINARY),
        ("torch2.12.0.cu133.inference", replace(ORDINARY, variant="inference")),
        ("dev.41.g1a2b3c4.torch2.12.0.cu133", replace(ORDINARY, label="dev.41.g1a2b3c4")),
        ("torch2.9.0.dev20250715.cu129", LocalTag("", "2.9.0.dev20250715", "cu129")),
        ("cu133.sm80", LocalTag("", "", "cu133", targets=parse_archs("8.0"))),
        (
            "src1a2b3c4.torch2.12.0.cu133.core.sm80ptx.sm90a",
            LocalTag("src1a2b3c4", "2.12.0", "cu133", "core", parse_archs("8.0+PTX 9.0a")),
        ),
    ],
)
def test_a_tag_is_read_as_it_was_written(text, tag):
    assert str(tag) == text
    assert LocalTag.of(Version(f"1.0+{text}")) == tag


@pytest.mark.parametrize("version", ["1.0", "1.0+cpu", "1.0+cu12torch2.8cxx11abi", "1+cu133.sm80a"])
def test_other_versions_have_no_tag_of_ours(version):
    assert LocalTag.of(Version(version)) is None

import re

import pytest

from cuwheels.errors import BadInput
from cuwheels.model.requirement import Location, parse_requirement

URL = "https://example.invalid/a/b.git"
SSH = "ssh://git@example.invalid/a/b"


@pytest.mark.parametrize(
    ("text", "name", "version"),
    [
        ("Flash_Attn", "flash-attn", None),
        (" flash-attn == 2.8.3 ", "flash-attn", "2.8.3"),
        ("mamba-ssm[dev]==2.2.6; os_name == 'posix'", "mamba-ssm", "2.2.6"),
        ("flash-attn>=2,<3", "flash-attn", None),
        ("flash-attn==2.7.*", "flash-attn", None),
    ],
)
def test_a_name_with_versions(text, name, version):
    requirement = parse_requirement(text)
    assert (requirement.name, requirement.version, requirement.location) == (name, version, None)


@pytest.mark.parametrize(
    ("text", "name", "location"),
    [
        (f"git+{URL}", None, Location("git", URL)),
        (f"git+{SSH}", None, Location("git", SSH)),
        (f"git+{SSH}@fix/a#egg=My_Ext[a]", "my-ext", Location("git", SSH, "fix/a")),
        (
            f"x[a] @ git+{URL}@v1#subdirectory=c/d ; os_name != 'nt'",
            "x",
            Location("git", URL, "v1", "c/d"),
        ),
        (f"x@git+{URL}#egg=x&subdirectory=c", "x", Location("git", URL, "", "c")),
        (f"{URL}/v1.zip#sha256=ab", None, Location("archive", f"{URL}/v1.zip", sha256="ab")),
    ],
)
def test_a_location_is_read_and_written_back(text, name, location):
    requirement = parse_requirement(text)
    assert (requirement.name, requirement.location) == (name, location)
    assert parse_requirement(str(location)).location == location


def test_a_path_may_hold_what_a_url_would_not(tmp_path):
    directory = tmp_path / "my ext@2 #1"
    directory.mkdir()
    for text in (str(directory), directory.as_uri(), f"./{directory.name}"):
        assert parse_requirement(text, tmp_path).location == Location("directory", str(directory))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (URL, "write git\\+ before it"),
        ("git@example.invalid:a/b", "git\\+ssh://"),
        ("hg+https://example.invalid/a", "not a source"),
        (
            "https://me:secret@example.invalid/a-1-py3-none-any.whl",
            "//example.invalid.* is a wheel",
        ),
        (f"git+{URL}#subdirectory=../x", "outside the source"),
        ("./gone", "does not exist"),
        ("3.13", "commas"),
        ("torch-scatter==2.1.2+pt28cu128", "Leave out the \\+"),
        ("flash attn", "not a requirement"),
    ],
)
def test_what_is_no_source_is_refused(text, said):
    with pytest.raises(BadInput) as raised:
        parse_requirement(text)
    assert re.search(said, f"{raised.value.message} {raised.value.fix}")

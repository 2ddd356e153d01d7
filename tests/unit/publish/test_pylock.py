import tomllib

import pytest
from packaging.pylock import Pylock
from support.listings import LISTING

from cuwheels.publish.pylock import make_pylocks
from cuwheels.publish.upload import with_yanks

PATH = "torch2.12.0-cu133/pylock.py312.toml"
EINOPS = {
    "name": "einops",
    "version": "1",
    "wheels": [{"url": "https://example.invalid/einops-1-py3-none-any.whl", "hashes": {"a": "0"}}],
}


def names(pylock):
    return [package.name for package in Pylock.from_dict(tomllib.loads(pylock.text)).packages]


@pytest.fixture
def published():
    pylocks = make_pylocks(LISTING, {}.get, lambda offer: [EINOPS])
    return {path: pylock.text.encode() for path, pylock in pylocks.items()}


def test_the_dependencies_are_remembered_while_the_wheels_stay(published):
    again = make_pylocks(LISTING, published.get, lambda offer: pytest.fail("resolved again"))
    assert names(again[PATH]) == ["einops", "everywhere", "hopper"]


def test_a_yanked_wheel_leaves_the_lock(published):
    listing = with_yanks(LISTING, {LISTING.wheels[1].file: ""})
    assert names(make_pylocks(listing, published.get, lambda offer: [])[PATH]) == ["everywhere"]


@pytest.mark.parametrize("content", [None, b"\xff", b"[tool]"])
def test_a_lock_without_dependencies_says_so(content):
    pylock = make_pylocks(LISTING, lambda path: content)[PATH]
    assert not pylock.is_whole
    assert pylock.text.startswith("# This lacks")

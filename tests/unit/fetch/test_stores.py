import pytest

from cuwheels.errors import BadInput
from cuwheels.fetch.stores import open_store


def test_another_kind_of_url_is_refused():
    with pytest.raises(BadInput, match="'https://' is not a store"):
        open_store("https://user:token@example.invalid/cache")

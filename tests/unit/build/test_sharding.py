from hypothesis import given
from hypothesis import strategies as st

from cuwheels.build.sharding import Shard


@given(st.lists(st.integers(1, 500), max_size=40), st.integers(1, 9))
def test_shares_cover_every_file_once_and_differ_by_at_most_one_file(times, count):
    seconds = {f"{number}.cu": time for number, time in enumerate(times)}
    shares = [Shard(n + 1, count).share_of(seconds, seconds) for n in range(count)]
    assert sorted(name for share in shares for name in share) == sorted(seconds)
    loads = [sum(map(seconds.get, share)) for share in shares]
    assert max(loads) - min(loads) <= max(times, default=0)

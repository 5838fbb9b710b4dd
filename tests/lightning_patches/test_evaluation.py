from hypothesis import given
from hypothesis import strategies as st

from losslab.lightning_patches.evaluation import batches_of_shard


@given(st.integers(8, 200), st.integers(2, 9), st.integers(1, 8))
def test_shards_hold_each_sample_once_in_equally_many_batches(samples, batch_size, shards):
    parts = [batches_of_shard(samples, batch_size, shard, shards) for shard in range(shards)]
    assert sorted(n for part in parts for batch in part for n in batch) == list(range(samples))
    assert len({len(part) for part in parts}) == 1
    assert all(1 <= len(batch) <= batch_size for part in parts for batch in part)

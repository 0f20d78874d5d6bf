import numpy as np
import pytest

from rlds_dataset_mod.engine.plan import plan_spans
from rlds_dataset_mod.formats.source import Extent, Span


def extents(lengths, episode_bytes, is_remote=False):
    starts = np.cumsum([0, *lengths]).tolist()
    return [
        Extent(Span("train", start, start + n), n * episode_bytes, is_remote)
        for start, n in zip(starts, lengths, strict=False)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_every_episode_is_planned_once_in_order_even_around_gaps(seed):
    random = np.random.default_rng(seed)
    shards = extents(random.integers(0, 40, random.integers(1, 60)).tolist(), 10 ** random.uniform(1, 9))
    present = [extent for extent in shards if random.random() < 0.8]
    planned = [index for span in plan_spans(present) for index in range(span.start, span.stop)]
    assert planned == [index for extent in present for index in range(extent.span.start, extent.span.stop)]


def test_one_shard_is_shared_out_unless_that_takes_too_many_requests():
    assert len(plan_spans(extents([1000], 100))) == 16
    assert len(plan_spans(extents([1000], 2**20))) == 125
    assert len(plan_spans(extents([1000], 2**20, is_remote=True))) == 1


def test_a_large_dataset_is_read_a_shard_at_a_time():
    kuka = extents([567] * 1024, 1.44e6)
    assert plan_spans(kuka) == [extent.span for extent in kuka]

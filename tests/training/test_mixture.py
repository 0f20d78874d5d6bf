from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from rlds_dataset_mod.training.mixture import Mixture


def test_shares_follow_the_weights_and_each_epoch_holds_each_sample_once():
    sizes, weights = [1000, 37, 5, 1, 900], [5, 2, 0, 0.001, 3]
    datasets, samples, epochs = Mixture(sizes, weights, seed=1).draws(np.arange(40_960))
    assert np.abs(np.bincount(datasets) - np.divide(weights, sum(weights)) * 40_960).max() < 2
    for number in (0, 1, 4):
        size, own = sizes[number], samples[datasets == number]
        orders = own[: len(own) // size * size].reshape(-1, size)
        assert (np.sort(orders) == np.arange(size)).all() and len(np.unique(orders, axis=0)) == len(orders)
        assert (epochs[datasets == number] == np.arange(len(own)) // size).all()


def test_a_draw_depends_on_the_seed_and_its_position_alone():
    positions = np.array([10**13, 3, 5000, 4])
    together = np.array(Mixture([10**12, 50], [1, 1], 7).draws(positions))
    alone = np.hstack([Mixture([10**12, 50], [1, 1], 7).draws([position]) for position in positions])
    assert (together == alone).all()
    assert (together != Mixture([10**12, 50], [1, 1], 8).draws(positions)).any()


def test_all_orders_are_equally_likely():
    orders = Mixture([4], [1]).draws(np.arange(24_000))[1].reshape(-1, 4)
    counts = Counter(map(tuple, orders.tolist()))
    assert len(counts) == 24 and chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("episodes", [432, 432_000])
def test_a_batch_comes_from_different_episodes_at_any_size(episodes):
    batches = Mixture([episodes * 274], [1]).draws(np.arange(32 * 128))[1].reshape(-1, 32) // 274
    assert np.mean([len(set(batch)) for batch in batches]) > 30.5


def test_an_empty_dataset_cannot_have_a_weight():
    with pytest.raises(ValueError, match=r"datasets\[1\] has no samples"):
        Mixture([3, 0], [1, 1])


def test_the_order_never_changes_since_checkpoints_hold_only_a_position():
    datasets, samples, _ = Mixture([1000, 7], [3, 1], 5).draws(np.arange(6))
    assert (datasets.tolist(), samples.tolist()) == ([0, 1, 0, 0, 1, 0], [238, 2, 118, 123, 1, 914])

"""history, horizon and mixtures, held against NumPy over the episodes that stock TFDS reads."""

import cProfile
import pstats
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.episodes import cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Level, Node
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.store import LazyColumns
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.mods import EpisodeMod
from rlds_dataset_mod.training.samples import StepSamples
from tests import support
from tests.support import F

pytest.importorskip("torch")
from torch.utils.data import DataLoader

from rlds_dataset_mod.torch import MixedDataset, RLDSDataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

LENGTHS = (1, 7, 2, 5)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    observation = {
        "image": F.Image(shape=(8, 8, 3), encoding_format="png"),
        "state": F.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"),
        "caption": F.Text(),
    }

    def episode(number, length):
        observations = [
            {
                "image": support.photo(8, 8, 9 * number + t),
                "state": [t, number / 3],
                "caption": f"{number} {t}",
            }
            for t in range(length)
        ]
        return support.rlds_episode(number, observations, lambda t: {"task": f"task {number}"})

    episodes = [episode(*pair) for pair in enumerate(LENGTHS)]
    features = support.rlds_features(observation, {"task": F.Text()})
    return support.write_dataset(tmp_path_factory.mktemp("uneven"), features, {"train": episodes}, shards=2)


@pytest.fixture(scope="module")
def episodes(uneven):
    return support.read_episodes(uneven)


def reference(episodes, history, horizon, stride=1):
    """Pads each episode at both ends, then slices it."""
    for episode in episodes:
        steps = episode["steps"]
        for t in range(0, len(steps), stride):
            sample = {**episode, "steps": dict(steps[t])}
            if history:
                seen = ([steps[0]] * (history - 1) + steps)[t : t + history]
                sample["steps"]["observation"] = {
                    key: (list if key == "caption" else np.stack)([step["observation"][key] for step in seen])
                    for key in steps[0]["observation"]
                }
                sample["history_mask"] = np.pad(np.ones(len(steps), bool), (history - 1, 0))[t : t + history]
            if horizon:
                actions = np.pad([step["action"] for step in steps], [(0, horizon), (0, 0)], "edge")
                sample["steps"]["action"] = actions[t : t + horizon]
                sample["horizon_mask"] = np.pad(np.ones(len(steps), bool), (0, horizon))[t : t + horizon]
            yield sample


@pytest.mark.parametrize(
    ("history", "horizon", "stride"), [(1, 1, 1), (3, 4, 1), (9, 9, 1), (2, None, 1), (None, 3, 1), (2, 2, 3)]
)
def test_samples_equal_the_reference(uneven, episodes, history, horizon, stride):
    def types(sample):
        if isinstance(sample, dict):
            return {key: types(value) for key, value in sample.items()}
        return np.shape(sample), np.asarray(sample).dtype

    found = list(RLDSDataset(uneven, history=history, horizon=horizon, stride=stride))
    expected = list(reference(episodes, history, horizon, stride))
    np.testing.assert_equal(found, expected)
    assert list(map(types, found)) == list(map(types, expected))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_plain_dataloader_puts_the_batch_first(uneven, episodes, num_workers):
    context = "fork" if num_workers else None
    dataset = RLDSDataset(uneven, history=2, horizon=4)
    batch = next(iter(DataLoader(dataset, 5, num_workers=num_workers, multiprocessing_context=context)))
    expected = list(reference(episodes, 2, 4))[:5]
    steps = batch["steps"]
    assert steps["observation"]["image"].shape == (5, 2, 8, 8, 3) and batch["horizon_mask"].shape == (5, 4)
    np.testing.assert_equal(steps["action"].numpy(), [sample["steps"]["action"] for sample in expected])
    assert steps["observation"]["caption"] == [s["steps"]["observation"]["caption"] for s in expected]
    assert list(steps["task"]) == [b"task 0"] + [b"task 1"] * 4


@pytest.mark.parametrize(
    ("options", "frames"),
    [({"history": 4}, 15), ({"window": 2}, 14), ({"history": 1, "stride": 4}, 6), ({"horizon": 9}, 15)],
)
def test_each_frame_is_decoded_at_most_once(uneven, monkeypatch, options, frames):
    decoded, decode = [], cell.decode_image
    monkeypatch.setattr(cell, "decode_image", lambda *a, **k: decoded.append(1) or decode(*a, **k))
    list(RLDSDataset(uneven, **options))
    assert len(decoded) == frames


def test_a_transform_may_write_to_its_sample(uneven, episodes):
    def keep_then_erase(sample):
        kept = sample["steps"]["observation"]["image"].copy(), sample["steps"]["action"].copy()
        sample["steps"]["observation"]["image"][:], sample["steps"]["action"][:] = 0, 0
        return kept

    expected = [(s["steps"]["observation"]["image"], s["steps"]["action"]) for s in reference(episodes, 3, 3)]
    np.testing.assert_equal(
        list(RLDSDataset(uneven, history=3, horizon=3, transform=keep_then_erase)), expected
    )


def test_other_keys_can_look_back_and_ahead(uneven):
    options = {"history": 2, "history_keys": "image", "horizon": 3, "horizon_keys": ["state", "is_last"]}
    steps = list(RLDSDataset(uneven, **options))[-2]["steps"]
    assert steps["observation"]["image"].shape == (2, 8, 8, 3) and steps["action"].tolist() == [3, 3, 1]
    assert steps["observation"]["state"][:, 0].tolist() == [3, 4, 4]
    assert steps["is_last"].tolist() == [False, True, True]


def test_ranks_get_equal_counts_of_distinct_steps(uneven):
    def places(rank):
        options = {"horizon": 2, "rank": rank, "world_size": 2, "equal_counts": True, "shuffle_queue_size": 4}
        return {tuple(s["steps"]["action"][0]) for s in RLDSDataset(uneven, keys="action", **options)}

    first, second = places(0), places(1)
    assert len(first) == len(second) == 7 and not first & second


def test_equal_counts_leave_out_fewer_samples_than_ranks_and_others_in_each_pass(uneven):
    def dataset(rank):
        return RLDSDataset(
            uneven, keys="action", horizon=1, rank=rank, world_size=4, equal_counts=True, seed=0
        )

    ranks, seen = list(map(dataset, range(4))), set()
    for _ in range(6):
        passes = [[tuple(sample["steps"]["action"][0]) for sample in rank] for rank in ranks]
        assert list(map(len, passes)) == list(map(len, ranks)) == [3] * 4
        assert len(set().union(*passes)) == 12
        seen.update(*passes)
    assert len(seen) == sum(LENGTHS) == 15


def test_ranks_that_may_end_apart_are_warned_of(uneven, capsys):
    for options in ({}, {"horizon": 2, "equal_counts": True}):
        iter(RLDSDataset(uneven, rank=0, world_size=2, **options))
    iter(MixedDataset([RLDSDataset(uneven, horizon=2)], rank=0, world_size=2))
    assert not capsys.readouterr().err
    iter(RLDSDataset(uneven, horizon=2, rank=0, world_size=2))
    assert "hangs when the first runs out. Pass equal_counts=True" in capsys.readouterr().err


def test_an_endless_mixture_repeats_all_samples_equally_often(uneven):
    part = labelled(uneven, "a")  # Three ranks' shares hold 8, 2 and 5 samples.
    ranks = [MixedDataset([part], rank=rank, world_size=3) for rank in range(3)]
    counts = Counter(item for rank in ranks for item in islice(rank, 30))
    assert len(counts) == 15 and set(counts.values()) == {6}


def test_a_filter_that_looks_first_runs_before_the_stream(uneven, monkeypatch):
    monkeypatch.setattr("rlds_dataset_mod.engine.options.usable_cores", lambda: 1)
    assert len(list(RLDSDataset(uneven, keys="id", mods="limit_episodes(2)"))) == 2


def test_a_sample_does_not_copy_an_unaligned_column():
    schema = Schema([Node(()), Node(("steps",), (Level(1),))]).add("steps/cloud", (100, 100), np.float32)
    leaf, data = schema.leaf("cloud"), bytes(1) + np.arange(200 * 100 * 100, dtype=np.float32).tobytes()
    values = np.frombuffer(data, np.float32, offset=1).reshape(200, 100, 100)
    episode = Episode(schema, LazyColumns({leaf.key: lambda: Column(leaf, values)}))
    for past in (frozenset(), frozenset([leaf.key])):
        tracemalloc.start()
        (sample,) = StepSamples([leaf], 1, 2, None, past, frozenset()).items(episode, slice(7, 8))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < len(data) / 10 and sample["steps"]["cloud"].flat[-1] == 8 * 100 * 100 - 1


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"horizon": 2}])
def test_bfloat16_is_collated_as_the_equal_float32(tmp_path, options):
    half = support.tf.bfloat16
    features = support.rlds_features({"x": F.Tensor(shape=(2,), dtype=half, encoding="bytes")})
    steps = [{"x": np.array([1.5, -3e20], half.as_numpy_dtype)}] * 2
    folder = support.write_dataset(tmp_path, features, {"train": [support.rlds_episode(0, steps)]})
    batch = next(iter(DataLoader(RLDSDataset(folder, **options), 2)))["steps"]["observation"]["x"]
    assert batch.reshape(-1, 2)[0].tolist() == steps[0]["x"].astype(np.float32).tolist()


def test_a_column_of_another_length_is_damage(robot_copy):
    examples = [support.tf.train.Example.FromString(r) for r in support.read_records(robot_copy)[:4]]
    del examples[1].features.feature["steps/action"].float_list.value[-3:]
    support.write_records(support.shard_paths(robot_copy)[0], [e.SerializeToString() for e in examples])
    with pytest.raises(DataError, match="episode 1: steps/action has 2 steps, but the episode has 3"):
        list(RLDSDataset(robot_copy, horizon=2))


@pytest.mark.parametrize("split", ["train[:10%]", "train[3:9]", "train[-25%:]", "train[:2]+train[5:7]+val"])
def test_slices_choose_what_tfds_chooses(robot, split):
    builder = support.tfds.builder_from_directory(str(robot))
    expected = sorted(int(episode["id"]) for episode in builder.as_dataset(split))
    shares = [RLDSDataset(robot, split, "id", rank=rank, world_size=2) for rank in (0, 1)]
    assert [episode["id"] for share in shares for episode in share] == expected
    assert sum(map(len, shares)) == len(expected)


def test_hdf5_recordings(tmp_path):
    h5py = pytest.importorskip("h5py")
    actions = np.arange(12, dtype=np.float32).reshape(4, 3)
    frames = np.stack([support.photo(16, 16, seed) for seed in range(4)])
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["data/demo_0/actions"], file["data/demo_0/obs/agentview_image"] = actions, frames
    dataset = RLDSDataset(tmp_path / "demo.hdf5", history=2, horizon=2)
    steps = next(iter(DataLoader(dataset, 4, num_workers=1, multiprocessing_context="fork")))["steps"]
    np.testing.assert_equal(steps["action"].numpy(), actions[[[0, 1], [1, 2], [2, 3], [3, 3]]])
    np.testing.assert_equal(
        steps["observation"]["agentview_image"].numpy(), frames[[[0, 0], [0, 1], [1, 2], [2, 3]]]
    )


def test_lerobot_videos(robot, tmp_path):
    pytest.importorskip("pyarrow")
    path = convert_dataset(robot, target_dir=tmp_path, to="lerobot", fps=5, max_episodes=2, n_workers=1).path
    dataset = RLDSDataset(path, history=2, horizon=2, shuffle_queue_size=4)
    steps = next(iter(DataLoader(dataset, 6, num_workers=1, multiprocessing_context="fork")))["steps"]
    expected = {
        tuple(s["steps"]["action"].flat): s["steps"]
        for s in reference(support.read_episodes(robot)[:2], 2, 2)
    }
    for actions, frames in zip(steps["action"].numpy(), steps["observation"]["image"].numpy(), strict=True):
        assert support.psnr(frames, expected.pop(tuple(actions.flat))["observation"]["image"]) > 25
    assert not expected


@pytest.mark.parametrize("equal_counts", [False, True])
def test_an_empty_pass_is_explained(uneven, capsys, equal_counts):
    assert not list(iter(RLDSDataset(uneven, window=8, equal_counts=equal_counts)))
    assert "window=8, but the longest has 7 steps" in capsys.readouterr().err
    assert len(list(RLDSDataset(uneven, window=7, equal_counts=equal_counts))) == 1
    assert not capsys.readouterr().err
    assert not list(RLDSDataset(uneven, mods="filter_episodes('id', equals=9)", equal_counts=equal_counts))
    assert "the mods drop them all" in capsys.readouterr().err


class Remembers(EpisodeMod):
    SEQUENTIAL = True

    def edit(self, episode):
        pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mods": [Remembers]}, "Remembers needs to see the episodes in order.*rlds-mod modify"),
        ({"mods": "select_episodes([99])"}, "99"),
        ({"history": 0}, "history must be at least 1"),
        ({"window": 2, "horizon": 2}, "not both"),
        ({"history": 2, "keys": "action"}, "history_keys='steps/observation' names no feature"),
        ({"horizon": 2, "mods": "rename_feature('action', 'command')"}, "horizon_keys: no feature matches"),
        ({"history": 2, "horizon": 2, "horizon_keys": "state"}, "both name steps/observation/state"),
        ({"history": 2, "mods": "rename_feature('id', 'history_mask')"}, "A mask would replace"),
    ],
)
def test_mistakes_are_named_at_once(uneven, options, message):
    with pytest.raises((RldsModError, ValueError), match=message):
        RLDSDataset(uneven, **options)


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"history": 2, "mods": "add_episode_id"}])
def test_work_grows_in_step_with_the_features(tmp_path, options):
    def calls(count):
        names = [f"joint_{number}" for number in range(count)]
        episodes = [support.rlds_episode(n, [dict.fromkeys(names, 0.5)] * 2) for n in range(2)]
        features = support.rlds_features(dict.fromkeys(names, np.float32))
        folder = support.write_dataset(tmp_path / str(count), features, {"train": episodes})
        list(RLDSDataset(folder, **options))  # Imports are not the subject.
        with cProfile.Profile() as profile:
            list(RLDSDataset(folder, keys=names, **options))
        return pstats.Stats(profile).total_calls

    assert calls(200) < 10 * calls(20)


def labelled(folder, label, **options):
    return RLDSDataset(
        folder, keys="action", horizon=2, transform=lambda s: (label, *s["steps"]["action"][0, :2]), **options
    )


def test_a_mixture_follows_its_weights_and_cycles_through_each_dataset(uneven, robot):
    datasets = [labelled(uneven, "a"), labelled(robot, "b", shuffle_queue_size=8), labelled(robot, "c")]
    mixture = MixedDataset(datasets, [3, 1, 0], seed=0)
    drawn = list(islice(mixture, 1000))
    first = [item for item in drawn if item[0] == "a"]
    second = Counter(item for item in drawn if item[0] == "b")
    assert 700 < len(first) < 800 and len(first) + second.total() == 1000
    steps = [("a", number, t) for number, length in enumerate(LENGTHS) for t in range(length)]
    assert first == (steps * 100)[: len(first)]
    assert len(second) == 36 and max(second.values()) - min(second.values()) <= 1
    assert list(islice(mixture, 50)) != drawn[:50]
    mixture.set_epoch(0)
    assert list(islice(mixture, 50)) == drawn[:50]


def test_a_finite_mixture_gives_each_item_once_across_ranks_and_workers(uneven, robot):
    datasets, found = [labelled(uneven, "a"), labelled(robot, "b")], []
    for rank in (0, 1):
        mixture = MixedDataset(datasets, infinite=False, rank=rank, world_size=2)
        found += map(tuple, DataLoader(mixture, None, num_workers=2, multiprocessing_context="fork"))
    assert sorted(found) == sorted([*datasets[0], *datasets[1]])
    episodes = MixedDataset([RLDSDataset(robot, "val", "id")] * 2, infinite=False, rank=0, world_size=2)
    assert len(episodes) == sum(1 for _ in episodes) == 4


def test_mistakes_in_a_mixture_are_named(uneven, robot, capsys):
    MixedDataset(
        [RLDSDataset(uneven, keys=["image", "action"]), RLDSDataset(robot, keys=["image", "action"])]
    )
    assert "differ in steps/observation/image, so" in capsys.readouterr().err
    with pytest.raises(ValueError, match="1 datasets but 2 weights"):
        MixedDataset([RLDSDataset(robot)], [1, 2])
    with pytest.raises(ValueError, match=r"datasets\[0\] sets seed, rank"):
        MixedDataset([RLDSDataset(robot, rank=0, world_size=2)])
    with pytest.raises(RldsModError, match=r"datasets\[1\] has no items"):
        list(islice(MixedDataset([RLDSDataset(robot, window=n) for n in (1, 9)], seed=0), 100))

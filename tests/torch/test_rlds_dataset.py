import pickle
from itertools import chain

import numpy as np
import pytest

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.mods.contract import TfdsModFunction
from tests import support

pytest.importorskip("torch")
from torch.utils.data import DataLoader

from rlds_dataset_mod.torch import RLDSDataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def stacked(steps):
    if isinstance(steps[0], dict):
        return {key: stacked([step[key] for step in steps]) for key in steps[0]}
    return steps if isinstance(steps[0], bytes) else np.stack(steps)


@pytest.fixture(scope="module")
def episodes(robot):
    return support.read_episodes(robot)


def test_episodes_equal_those_of_tfds(robot, episodes):
    dataset = RLDSDataset(robot)
    assert len(dataset) == 12 and len(RLDSDataset(robot.parent, "val")) == 3
    np.testing.assert_equal(list(dataset), [{**e, "steps": stacked(e["steps"])} for e in episodes])


def test_windows_equal_slices_of_tfds_episodes_and_share_no_memory(robot, episodes):
    windows = list(RLDSDataset(robot, window=2))
    expected = [{**e, "steps": stacked(e["steps"][t : t + 2])} for e in episodes for t in (0, 1)]
    np.testing.assert_equal(windows, expected)
    assert not np.shares_memory(windows[0]["steps"]["action"], windows[1]["steps"]["action"])
    strided = RLDSDataset(robot, keys="action", window=1, stride=2)
    assert [window["steps"]["action"][0, 1] for window in strided] == [0, 2] * 12
    assert list(RLDSDataset(robot, window=4)) == []


def test_mods_apply_on_the_fly_and_survive_pickling(robot, episodes):
    mods = "filter_success,flip_image_channels,rename_feature('action', 'command')"
    dataset = pickle.loads(pickle.dumps(RLDSDataset(robot, keys=["image", "command"], mods=mods)))
    kept = [stacked(episode["steps"]) for episode in episodes if episode["success"]]
    expected = [
        {"observation": {"image": s["observation"]["image"][..., ::-1]}, "command": s["action"]} for s in kept
    ]
    np.testing.assert_equal([episode["steps"] for episode in dataset], expected)
    with pytest.raises(TypeError, match="unknown"):
        len(dataset)


@pytest.mark.parametrize("equal_counts", [False, True])
def test_windows_across_workers_and_ranks(robot, equal_counts):
    def places(rank):
        options = {"shuffle_queue_size": 5, "rank": rank, "world_size": 2, "equal_counts": equal_counts}
        dataset = RLDSDataset(
            robot, "train", "action", "filter_episodes('id', equals=1, invert=True)", window=2, **options
        )
        loader = DataLoader(dataset, num_workers=2, multiprocessing_context="fork")
        return [tuple(batch["steps"]["action"][0, 0, :2].tolist()) for batch in loader]

    found = [places(0), places(1)]
    if equal_counts:
        assert len(set(found[0])) == len(set(found[1])) == 11 and len(set(chain(*found))) == 22
    else:
        assert sorted(chain(*found)) == [(n, t) for n in range(12) if n != 1 for t in (0, 1)]


def test_shuffling_differs_by_epoch(robot):
    dataset = RLDSDataset(robot, keys="id", shuffle_queue_size=2, seed=0, transform=lambda e: int(e["id"]))
    first, second = list(dataset), list(dataset)
    assert first != second and sorted(first) == sorted(second) == list(range(12))


def test_only_the_keys_asked_for_are_decoded(robot_copy):
    shard = support.shard_paths(robot_copy)[1]
    records = [r.numpy().replace(b"IHDR", b"XXXX") for r in support.tf.data.TFRecordDataset(str(shard))]
    support.write_records(shard, records)
    assert len(list(RLDSDataset(robot_copy, keys=["wrist_image", "action"]))) == 12
    with pytest.raises(DataError, match=f"{shard.name}, episode 4: .*image"):
        list(RLDSDataset(robot_copy))


class Slow(TfdsModFunction):
    mod_features = mod_dataset = classmethod(lambda cls, value: value)


def test_mistakes_are_named_at_once(robot_copy):
    for options, message in (
        ({"split": "vall"}, "Did you mean val"),
        ({"keys": ["actoin"]}, "Did you mean action"),
        ({"mods": [Slow]}, "Slow needs TensorFlow"),
    ):
        with pytest.raises(RldsModError, match=message):
            RLDSDataset(robot_copy, **options)
    shard = support.shard_paths(robot_copy)[2]
    shard.unlink()
    with pytest.raises(RldsModError, match=shard.name):
        RLDSDataset(robot_copy)


def test_real_episodes_collate(shared_data):
    folder = shared_data / "rlds" / "bridge_dataset"
    batch = next(iter(DataLoader(RLDSDataset(folder, "val", mods="resize_and_jpeg_encode", window=4), 7)))
    assert batch["steps"]["observation"]["image_0"].shape == (7, 4, 256, 256, 3)
    stored = support.read_examples(folder / "1.0.0", "val")[0]["steps/action"].float_list.value
    assert batch["steps"]["action"][6].flatten().tolist() == stored[6 * 7 :]

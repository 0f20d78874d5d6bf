"""The loader held to real checkouts of OpenVLA and OpenVLA-OFT. docs/openvla.md says how to provide them."""

import itertools

import numpy as np
import pytest
from scipy.stats import ks_2samp

from benchmarks.openvla_checkouts import HOW, checkouts, import_loader, stock_arguments, stock_augmentation
from rlds_dataset_mod import openvla, openvla_oft
from tests.support import F, photo, write_dataset
from tests.vla.arms import arguments, cases, dataset

pytestmark = [pytest.mark.compat, pytest.mark.skipif(not checkouts(), reason=HOW)]


@pytest.fixture(
    scope="module", params=[("openvla", openvla), ("openvla-oft", openvla_oft)], ids=lambda p: p[0]
)
def loaders(request):
    project, ours = request.param
    return import_loader(checkouts(), project), ours


@pytest.mark.parametrize("case", ["mixture", "validation", "depth and arrays", "like DROID"])
def test_samples_length_and_statistics_are_the_same(loaders, arms, case):
    theirs, ours = loaders
    assert ours.compare_with(theirs.make_interleaved_dataset, episodes=12, **cases(arms)[case]) == []


def test_real_bridge_episodes_with_their_own_tables(loaders, shared_data):
    theirs, ours = loaders
    given = stock_arguments(theirs, shared_data / "rlds", [("bridge_dataset", 1.0)], 224, 100)
    given["traj_transform_kwargs"]["future_action_window_size"] = 4
    assert ours.compare_with(theirs.make_interleaved_dataset, episodes=6, **given) == []


def test_droid_with_its_swap_of_cameras_and_its_filter(loaders, tmp_path):
    theirs, ours = loaders
    rng = np.random.default_rng(0)
    cameras = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")
    vectors = {"cartesian_position": 6, "cartesian_velocity": 6, "gripper_position": 1}
    numbers = {key: F.Tensor(shape=(width,), dtype=np.float64) for key, width in vectors.items()}
    pictures = dict.fromkeys(cameras, F.Image(shape=(45, 80, 3), encoding_format="jpeg"))
    features = {"observation": pictures | numbers, "action_dict": numbers, "language_instruction": F.Text()}

    def step():
        values = {key: rng.normal(size=width) for key, width in vectors.items()}
        frames = {key: photo(45, 80, rng.integers(1 << 30)) for key in cameras}
        return {"observation": frames | values, "action_dict": values, "language_instruction": "wipe"}

    splits = {"train": [{"steps": [step() for _ in range(10)]} for _ in range(3)]}
    write_dataset(tmp_path, {"steps": F.Dataset(features)}, splits, name="droid")
    given = stock_arguments(theirs, tmp_path, [("droid", 1.0)], 64, 100)
    assert ours.compare_with(theirs.make_interleaved_dataset, **given) == []


def test_the_check_tells_the_two_projects_apart(loaders, arms):
    theirs, ours = loaders
    other = openvla if ours is openvla_oft else openvla_oft
    given = arguments(dataset(arms), chunks={"future_action_window_size": 2})
    assert other.compare_with(theirs.make_interleaved_dataset, **given)


def test_augmented_frames_have_the_same_distribution(loaders, tmp_path):
    step = {
        "observation": {"image": F.Image(shape=(128, 128, 3))},
        "action": F.Tensor(shape=(1,), dtype=np.float32),
    }
    only = {"observation": {"image": photo(128, 128, seed=3)}, "action": np.float32([0])}
    write_dataset(tmp_path, {"steps": F.Dataset(step)}, {"train": [{"steps": [only]}]})
    settings = {"name": "robot", "data_dir": str(tmp_path), "image_obs_keys": {"primary": "image"}}
    given = arguments(
        settings | {"action_proprio_normalization_type": "normal", "absolute_action_mask": [True]},
        chunks={"skip_unlabeled": False, "goal_relabeling_strategy": None},
        frames={"resize_size": (112, 112), "image_augment_kwargs": stock_augmentation()},
    )

    def measures(loader, **more):
        stream = loader.make_interleaved_dataset(**given, **more)[0].as_numpy_iterator()
        frames = np.float32([s["observation"]["image_primary"][0] for s in itertools.islice(stream, 400)])
        red, green, blue = frames.mean((1, 2)).T
        grey = frames.mean(3)
        halves = [grey[:, :56].mean((1, 2)), grey[:, :, :56].mean((1, 2))] - grey.mean((1, 2))
        return [red, red - green, green - blue, grey.std((1, 2)), np.ptp(frames, 3).mean((1, 2)), *halves]

    theirs, ours = loaders
    pairs = zip(measures(theirs), measures(ours, seed=0, cache_dir=tmp_path / "cache"), strict=True)
    distances = [ks_2samp(*pair).statistic for pair in pairs]
    assert max(distances) < 0.2, distances

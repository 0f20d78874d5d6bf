"""The order of the stream, its cost, its cache, and what is refused."""

import itertools
import json
import os
import pickle
import shutil
import threading
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.openvla_checkouts import stock_augmentation
from rlds_dataset_mod import DataError, RldsModError, convert_dataset, openvla, openvla_oft
from rlds_dataset_mod.records.sharding import ReaderShare
from rlds_dataset_mod.vla import frames as frames_module
from rlds_dataset_mod.vla.standardizing import Standardizer
from rlds_dataset_mod.vla.stream import _shuffled
from tests.support import psnr, read_episodes, read_examples, shard_paths, write_records
from tests.vla.arms import arguments, dataset, moves_forward, standardize, swap_cameras

SAMPLES = 5 + 6 + 5  # Of the labelled episodes in `arm`'s split `train`, without their first steps.


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def make(*datasets, loader=openvla, **changes):
        return loader.make_interleaved_dataset(
            **{"seed": 0, "cache_dir": cache} | arguments(*datasets, **changes)
        )

    return make


def take(stream, count):
    return list(itertools.islice(stream.as_numpy_iterator(), count))


def identity(sample):
    return sample["observation"]["proprio"].tobytes()


@pytest.mark.compat
def test_each_epoch_is_a_new_order_and_ranks_share_it_out(make, arms, monkeypatch):
    stream, _, _ = make(dataset(arms))
    drawn = list(map(identity, take(stream, 2 * SAMPLES)))
    first, second = drawn[:SAMPLES], drawn[SAMPLES:]
    assert len(set(first)) == SAMPLES and set(first) == set(second) and first != second
    assert list(map(identity, take(stream, SAMPLES))) == first
    stream.seed = None
    assert list(map(identity, take(stream, SAMPLES))) != list(map(identity, take(stream, SAMPLES)))
    parts = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("WORLD_SIZE", "2")
        parts += map(identity, take(stream, SAMPLES // 2))
    assert sorted(parts) == sorted(first)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rlds_dataset_mod")]


def test_weights_hold_after_a_filter_and_validation_is_a_fixed_sample(make, arms):
    filtered = dataset(arms, dataset_frame_transform_kwargs={"chunk_filter_fn": moves_forward})
    changes = {"sample_weights": [1.0, 3.0], "train": False, "shuffle_buffer_size": 300, "seed": None}
    stream, _, _ = make(filtered, dataset(arms, "short_arm"), **changes)
    samples = list(stream.as_numpy_iterator())
    by_name = {name: [s for s in samples if s["dataset_name"] == name] for name in (b"arm", b"short_arm")}
    assert len(samples) == 300 and 55 < len(by_name[b"arm"]) < 95
    assert min(sample["action"][0, 0] for sample in by_name[b"arm"]) > -0.2
    assert {s["task"]["language_instruction"] for s in by_name[b"short_arm"]} == {"épisode 11".encode()}
    assert list(map(identity, take(stream, 20))) == list(map(identity, samples[:20]))


def test_subsampling_gives_each_episode_the_same_share(make, arms):
    stream, _, _ = make(
        dataset(arms), loader=openvla_oft, chunks={"future_action_window_size": 4, "subsample_length": 1}
    )
    counts = Counter(sample["task"]["language_instruction"] for sample in take(stream, 300))
    assert len(counts) == 3 and all(80 < count < 120 for count in counts.values())  # Not 75, 150 and 75.


def test_a_random_swap_of_cameras_is_drawn_again_for_each_sample(make, arms):
    stream, _, _ = make(dataset(arms, standardize_fn=swap_cameras), train=False, shuffle_buffer_size=120)
    seen = {(identity(s), s["observation"]["image_primary"].tobytes()) for s in stream.as_numpy_iterator()}
    assert list(Counter(step for step, _ in seen).values()) == [2] * 5


@pytest.mark.compat
def test_goal_frames_are_made_only_when_read_and_augmented_alike(make, arms, monkeypatch):
    stream, _, _ = make(
        dataset(arms), frames={"image_augment_kwargs": stock_augmentation()}, batch_size=SAMPLES
    )
    (batch,) = take(stream, 1)
    resize, calls = frames_module.crop_and_resize, []
    monkeypatch.setattr(frames_module, "crop_and_resize", lambda *given: calls.append(1) or resize(*given))
    assert batch["task"]["language_instruction"].shape == (SAMPLES,) and not calls
    goals = {**batch["task"]}["image_primary"]
    assert goals.shape == (SAMPLES, 32, 36, 3) and len(calls) == SAMPLES
    is_last = batch["task"]["timestep"] == batch["observation"]["timestep"][:, 0]
    is_same = (goals == batch["observation"]["image_primary"][:, 0]).all((1, 2, 3))
    assert is_last.sum() == 3 and is_same.tolist() == is_last.tolist()
    assert not batch["observation"]["image_wrist"].any()
    assert type(pickle.loads(pickle.dumps(batch))["task"]) is dict


def test_augmentation_draws_as_dlimp_does():
    settings = frames_module.FrameSettings(image_augment_kwargs={"primary": stock_augmentation()})
    crop, colour = frames_module.Camera("image_primary", settings, True).augmentation([1, 0, 0.25, 1, 0.75])
    assert crop == pytest.approx([1 - 0.9**0.5] * 2 + [0.9**0.5] * 2)
    assert colour == pytest.approx([-0.2, 0.9, 1.2, 0.025])
    for name, train in (("image_wrist", True), ("image_primary", False)):
        assert frames_module.Camera(name, settings, train).augmentation([0.5] * 5) == (None, None)


def test_the_function_runs_once_until_it_changes(make, arms, monkeypatch, tmp_path):
    def scaled_by(factor):
        factor = tf.constant(factor)
        return lambda trajectory: standardize(trajectory | {"action": trajectory["action"] * factor})

    def maximum(factor):
        return make(dataset(arms, standardize_fn=scaled_by(factor)))[2]["arm"]["action"]["max"][2]

    assert (maximum(2.0), maximum(3.0)) == (1.0, 1.5)
    monkeypatch.delattr(Standardizer, "__call__")
    assert maximum(2.0) == 1.0


def only_line(path):
    return tf.data.TextLineDataset(path).get_single_element()


@pytest.mark.compat
@pytest.mark.parametrize("read", [tf.io.read_file, only_line])
def test_a_file_that_the_function_reads_is_read_again(make, arms, tmp_path, capsys, read):
    path = tmp_path / "factor.txt"

    def scaled(trajectory):
        text = read(str(path))
        changed = {"text": tf.fill(tf.shape(trajectory["text"]), text)}
        return standardize(
            trajectory | changed | {"action": trajectory["action"] * tf.strings.to_number(text)}
        )

    for factor in (2, 2, 3):
        path.write_text(str(factor))
        stream, _, statistics = make(dataset(arms, standardize_fn=scaled))
        assert take(stream, 1)[0]["task"]["language_instruction"] == path.read_bytes()
        assert statistics["arm"]["action"]["max"][2] == factor / 2
    assert capsys.readouterr().out.count("computing its statistics") == 2


def test_noise_from_python_does_not_give_each_rank_its_own_statistics(make, arms, capsys):
    def noisy(trajectory):
        noise = tf.numpy_function(np.random.random, [], tf.float64)
        return standardize(
            trajectory | {"action": trajectory["action"] + tf.cast(tf.reshape(noise, ()), tf.float32)}
        )

    first, second = (make(dataset(arms, standardize_fn=noisy))[2]["arm"]["action"]["mean"] for _ in range(2))
    assert first.tolist() == second.tolist() and "those of an earlier run" in capsys.readouterr().err


@pytest.mark.compat
def test_goal_frames_pass_through_tf_nest(make, arms):
    expected = take(make(dataset(arms))[0], 1)[0]["task"]["image_primary"]
    for convert in (np.asarray, tf.constant):
        converted = tf.nest.map_structure(convert, take(make(dataset(arms))[0], 1)[0])
        np.testing.assert_array_equal(converted["task"]["image_primary"], expected, strict=True)


def test_a_fork_that_would_hang_in_tensorflow_is_refused(make, arms):
    plain, random = (make(dataset(arms, standardize_fn=fn))[0] for fn in (standardize, swap_cameras))
    plain.process = random.process = os.getppid()
    assert take(plain, 1)
    with pytest.raises(RldsModError, match=r"samples of arm need TensorFlow.*num_workers=0"):
        take(random, 1)


def test_a_rank_gets_steps_of_every_kind():
    own = list(itertools.islice(_shuffled(1000, ReaderShare(1, 2), seed=0), 500))
    assert len(set(own)) == 500 and 200 < sum(number % 2 for number in own) < 300


def test_given_statistics_scale_the_samples(make, arms, tmp_path):
    scale = {"mean": [0, 0, 0.25, 0], "std": [1, 1, 0.5, 1]}
    (path := tmp_path / "statistics.json").write_text(json.dumps({"action": scale, "proprio": scale}))
    stream, length, statistics = make(
        dataset(arms, dataset_statistics=str(path), action_proprio_normalization_type="normal")
    )
    assert take(stream, 1)[0]["action"][0, 2] == 0.5 and length == 25
    assert statistics["arm"]["action"]["mean"].tolist() == scale["mean"]


def test_an_empty_frame_is_padding_and_a_damaged_one_is_named(make, arms, tmp_path):
    folder = shutil.copytree(arms / "arm", tmp_path / "arm") / "1.0.0"
    (example,) = read_examples(folder, "val")
    frames = example["steps/observation/left"].bytes_list.value
    frames[1] = b""
    (shard,) = shard_paths(folder, "val")
    write_records(shard, [tf.train.Example(features=tf.train.Features(feature=example)).SerializeToString()])
    stream, _, _ = make(dataset(tmp_path), train=False)
    for seen in (sample["observation"] for sample in stream.as_numpy_iterator()):
        assert (
            seen["pad_mask_dict"]["image_primary"][0]
            == seen["image_primary"].any()
            == (seen["timestep"][0] > 0)
        )
    shard.write_bytes(shard.read_bytes().replace(frames[2], frames[2][:-9] + bytes(9)))
    with pytest.raises(DataError, match=f"{shard.name}.*steps/observation/left"):
        list(stream.as_numpy_iterator())


def test_a_lerobot_folder_is_a_dataset(make, robot, tmp_path):
    pytest.importorskip("pyarrow")
    convert_dataset(robot, tmp_path, to="lerobot", fps=5, max_episodes=1, n_workers=1, quiet=True)
    settings = {"name": "robot", "data_dir": tmp_path, "image_obs_keys": {"primary": "image"}}
    stream, length, _ = make(settings | {"language_key": "language_instruction"}, frames={"resize_size": {}})
    (episode, *_), samples = read_episodes(robot), take(stream, 3)
    assert length == 6 and {sample["task"]["language_instruction"] for sample in samples} == {b"task 0"}
    for seen in (sample["observation"] for sample in samples):
        assert (
            psnr(seen["image_primary"][0], episode["steps"][seen["timestep"][0]]["observation"]["image"]) > 28
        )


def edits(key, edit):
    def function(trajectory):
        trajectory["observation"][key] = edit(trajectory["observation"][key])
        return trajectory | {"language_instruction": trajectory["text"]}

    return {"standardize_fn": function, "image_obs_keys": {"primary": key}}


def mirror(frames):
    return tf.map_fn(lambda frame: tf.io.encode_jpeg(tf.io.decode_jpeg(frame)[:, ::-1]), frames)


def cut_at_random(trajectory):
    start = tf.random.uniform([], 0, 4, tf.int32)
    trajectory["language_instruction"] = trajectory["text"]
    return tf.nest.map_structure(lambda values: values[start:], trajectory)


def keeping(keep):
    return {"dataset_frame_transform_kwargs": {"chunk_filter_fn": keep}}


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        (edits("left", mirror), {}, "DecodeJpeg on the frames of steps/observation/left"),
        (
            edits("left", lambda x: tf.where(tf.strings.length(x) > 900, x, "")),
            {},
            "StringLength on the frames",
        ),
        (edits("raw", lambda x: x[..., ::-1]), {}, "StridedSlice on the frames of steps/observation/raw"),
        (edits("raw", lambda x: 255 - x), {}, "the shape or the values of steps/observation/raw"),
        (edits("left", lambda x: x[1:]), {}, r"image_primary has the shape \(5,\), but there are 6 actions"),
        ({"image_obs_keys": {"primary": "state"}}, {}, "not one stored picture for each step"),
        ({"image_obs_keys": {"primary": "lefty"}}, {}, "no 'lefty'. Did you mean left?"),
        ({"standardize_fn": cut_at_random}, {}, "another number of steps"),
        (
            keeping(lambda x: tf.strings.length(x["task"]["image_primary"]) > 9),
            {},
            "StringLength on task/image_",
        ),
        (keeping(lambda x: False), {}, "its filters rejected 51 in a row"),
        ({"filter_functions": []}, {}, "filter_functions in the settings of arm"),
        ({"action_normalization_mask": [True]}, {}, "action_normalization_mask must have 4 values"),
        ({}, {"ignore_errors": True}, "ignore_errors in the arguments"),
        ({}, {"chunks": {"task_augment_strategy": "delete_task_conditioning"}}, "task_augment_strategy="),
        ({}, {"chunks": {"goal_relabeling_strategy": "last"}}, "goal_relabeling_strategy='last'"),
        ({}, {"chunks": {"max_action": 0.01}}, "arm gives no sample in train"),
        ({}, {"frames": {"resize_size": [8, 8]}}, r"resize_size=\[8, 8\]"),
        ({}, {"frames": {"image_augment_kwargs": {"augment_order": ["random_rot90"]}}}, "random_rot90 in"),
        (
            {},
            {"frames": {"image_augment_kwargs": {"augment_order": ["random_hue", "random_contrast"]}}},
            "in order",
        ),
        ({}, {"sample_weights": [1, 2]}, "sample_weights must be 1 numbers"),
    ],
)
def test_what_would_give_another_result_is_refused_by_name(make, arms, settings, changes, message):
    with pytest.raises(RldsModError, match=message):
        take(make(dataset(arms, **settings), **changes)[0], 50)

"""The built-in mods other than the resize, read back with stock TFDS."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.mods.loading.choice import choose_mods
from tests.support import (
    F,
    ids,
    photo,
    psnr,
    read_episodes,
    read_examples,
    read_json,
    rlds_episode,
    rlds_features,
    to_python,
    write_dataset,
)

pytestmark = pytest.mark.compat


def frames(folder, key="image"):
    return np.array([step["observation"][key] for step in read_episodes(folder)[0]["steps"]])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Episode n has n steps, with every layout that a step feature can have."""
    features = rlds_features(
        {
            "image": F.Image(shape=(None, None, 3)),
            "cloud": F.Tensor(shape=(None, None), dtype=np.float64, encoding="zlib"),
            "grid": F.Tensor(shape=(32, 32), dtype=np.int16, doc="A grid."),
            "a/b": F.Sequence(np.str_),
            "objects": F.Sequence({"parts": F.Sequence(np.int32), "size": np.float32}),
            "kind": F.ClassLabel(names=["cup", "bowl"]),
        },
        {"language_instruction": F.Text(), "reward": np.float64},
        episode_metadata={"file_path": F.Text(), "label": F.ClassLabel(names=["even", "odd"])},
    )

    def episode(n):
        observations = [
            {
                "image": photo(4 + t, 5, t),
                "cloud": np.full((t + 1, 2), 1700000000.123 + t),
                "grid": np.full((32, 32), -t, np.int16),
                "a/b": [f"name {t}"] * (t % 3),
                "objects": [{"parts": list(range(t + k)), "size": k} for k in range(t % 4)],
                "kind": t % 2,
            }
            for t in range(n)
        ]
        metadata = {"file_path": f"lab/{'success' if n > 3 else 'failure'}/{n}.h5", "label": n % 2}
        return rlds_episode(
            n,
            observations,
            lambda t: {"language_instruction": "" if n == 3 else "go", "reward": t / 10},
            episode_metadata=metadata,
        )

    return write_dataset(
        tmp_path_factory.mktemp("mixed"), features, {"train": [episode(n) for n in range(7)]}, shards=2
    )


def test_flips_and_crops(robot, modify):
    image, wrist = frames(robot), frames(robot, "wrist_image")
    flipped = modify(robot, "flip_image_channels")
    np.testing.assert_array_equal(frames(flipped), image[..., ::-1])
    np.testing.assert_array_equal(frames(flipped, "wrist_image"), wrist)
    assert psnr(frames(modify(robot, "flip_wrist_image_channels"), "wrist_image"), wrist[..., ::-1]) > 33
    for axis, axes in {"vertical": 1, "horizontal": 2, "both": (1, 2)}.items():
        np.testing.assert_array_equal(
            frames(modify(robot, f"flip_images(axis='{axis}')")), np.flip(image, axes)
        )
    cropped = modify(robot, "crop_images(box=(2, 3, 10, 20), keys=['observation/image'])")
    np.testing.assert_array_equal(frames(cropped), image[:, 2:12, 3:23])
    with pytest.raises(RldsModError, match="does not fit in 72x96"):
        modify(robot, "crop_images(box=(70, 0, 10, 10))")


def test_a_flip_goes_by_the_stored_format_and_into_dicts(tmp_path, modify):
    pixels, camera = photo(16, 16), F.Image(shape=(16, 16, 3), encoding_format="jpeg")
    observation = {"image": {"front": tf.io.encode_png(pixels).numpy()}}
    source = write_dataset(
        tmp_path, rlds_features({"image": {"front": camera}}), {"train": [rlds_episode(0, [observation])]}
    )
    np.testing.assert_array_equal(
        frames(modify(source, "flip_image_channels"))[0]["front"], pixels[..., ::-1]
    )


def test_flipping_twice_warns_through_the_history(robot, modify, capsys):
    once = modify(robot, "flip_image_channels")
    renamed = modify(once, "rename_feature('image', 'rgb')")
    assert "already flipped" not in capsys.readouterr().err
    twice = modify(renamed, "flip_image_channels(keys='rgb')")
    assert "rgb were already flipped" in capsys.readouterr().err
    history = read_json(twice / "provenance.json")["history"]
    assert [entry["mods"][0]["name"] for entry in history] == ["flip_image_channels", "rename_feature"]


@pytest.mark.parametrize(
    ("mods", "kept"),
    [
        ("filter_success", [0, 1, 3, 4, 6]),
        ("filter_success(key='reward')", [2, 3, 4, 5, 6]),
        ("filter_episodes(key='file_path', matches='/success/')", [4, 5, 6]),
        (r"filter_episodes(key='file_path', matches='[15]\.h\d')", [1, 5]),
        ("filter_episodes(key='language_instruction', equals='', invert=True)", [0, 1, 2, 4, 5, 6]),
        ("filter_episodes(key='id', min=2, max=4)", [2, 3, 4]),
        ("filter_episodes(key='label', equals='odd')", [1, 3, 5]),
        ("filter_episodes(key='success', equals=False)", [2, 5]),
        ("filter_episodes(key='reward', equals=0.3)", [4, 5, 6]),
        ("filter_episodes(key='reward', equals=0.3, step='last')", [4]),
        ("filter_episodes(key='reward', max=0.1, step='all')", [0, 1, 2]),
        ("filter_episodes(key='a/b', equals='name 4')", [5, 6]),
        ("filter_length(min_steps=2, max_steps=4)", [2, 3, 4]),
        ("filter_length(min_steps=1), sample_episodes(every=3)", [3, 6]),
    ],
)
def test_episode_filters(mixed, modify, mods, kept, capsys):
    source = read_examples(mixed)
    assert read_examples(modify(mixed, mods)) == [source[number] for number in kept]
    assert " dropped " in capsys.readouterr().out


def test_where_success_lives(tmp_path, modify):
    def source(name, **groups):
        features = {group: {"success": np.bool_} for group in groups} | {"id": np.int64}
        examples = [
            {g: {"success": n == winner} for g, winner in groups.items()} | {"id": n} for n in range(3)
        ]
        return write_dataset(tmp_path, features, {"train": examples}, name=name)

    assert ids(modify(source("one", aspects=1), "filter_success")) == [1]
    both = source("both", aspects=1, episode_metadata=2)
    with pytest.raises(RldsModError, match=r"ambiguous.*aspects/success, episode_metadata/success"):
        modify(both, "filter_success")
    assert ids(modify(both, "filter_success(key='episode_metadata/success')")) == [2]
    with pytest.raises(RldsModError, match=r"no `success`.*The keys are: id"):
        modify(source("none"), "filter_success")


def test_sampling_is_seeded_and_independent_of_the_val_split(tmp_path, modify):
    source = write_dataset(tmp_path, {"id": np.int64}, {"train": [{"id": n} for n in range(1000)]}, shards=7)
    first = ids(modify(source, "sample_episodes(fraction=0.2)"))
    assert 150 < len(first) < 250
    assert first != ids(modify(source, "sample_episodes(fraction=0.2, seed=1)"))
    carved = modify(source, "sample_episodes(fraction=0.2)", val_fraction=0.2, n_workers=2)
    assert sorted(ids(carved) + ids(carved, "val")) == first
    assert 0.1 < len(ids(carved, "val")) / len(first) < 0.3


@pytest.mark.parametrize(
    ("mods", "choose"),
    [
        ("trim_steps(first=1, last=1)", lambda steps: steps[1:-1]),
        ("trim_steps(first=2)", lambda steps: steps[2:]),
        ("subsample_steps(every=2)", lambda steps: steps[::2]),
        ("trim_steps(first=1),subsample_steps(3)", lambda steps: steps[1::3]),
    ],
)
def test_step_filters_keep_every_column_aligned(mixed, modify, mods, choose):
    expected = [{**episode, "steps": choose(episode["steps"])} for episode in read_episodes(mixed)]
    expected = [episode for episode in expected if episode["steps"]]
    for episode in expected:
        for t, step in enumerate(episode["steps"]):
            step.update(is_first=t == 0, is_last=t == len(episode["steps"]) - 1)
    output = modify(mixed, mods)
    np.testing.assert_equal(read_episodes(output), expected)
    assert sum(mod["dropped_episodes"] for mod in read_json(output / "provenance.json")["mods"]) == 7 - len(
        expected
    )


@pytest.fixture(scope="module")
def ends_idle(tmp_path_factory):
    """Six steps, the last two idle. Only the last has a reward, in even episodes. None sets is_last."""

    def step(number, t):
        action, reward = np.float32([t < 4, 0, 1]), float(t == 5 and number % 2 == 0)
        return {"action": action, "reward": reward, "is_last": False}

    features = rlds_features({"time": np.int64}, {"reward": np.float32})
    episodes = [rlds_episode(n, [{"time": t} for t in range(6)], partial(step, n)) for n in range(4)]
    return write_dataset(tmp_path_factory.mktemp("idle"), features, {"train": episodes})


@pytest.mark.parametrize(
    "call", ["drop_idle_steps(", "trim_steps(last=2,", "subsample_steps(3,", "delta_actions('time', [0],"]
)
def test_a_success_on_a_dropped_step_is_carried_or_warned_of(ends_idle, modify, capsys, call):
    modify(ends_idle, f"{call})")
    assert "dropped 4 terminal steps and 2 steps with a reward" in capsys.readouterr().err
    episodes = read_episodes(modify(ends_idle, f"{call} carry=True), filter_success(key='reward')"))
    assert "Warning" not in capsys.readouterr().err
    assert [episode["id"] for episode in episodes] == [0, 2]
    for key in ("reward", "is_terminal", "is_last"):
        values = [step[key] for step in episodes[0]["steps"]]
        assert values == [0] * (len(values) - 1) + [1]


def test_is_last_is_set_in_episodes_that_lose_no_step(ends_idle, modify):
    for episode in read_episodes(modify(ends_idle, "drop_idle_steps(threshold=0)")):
        assert [step["is_last"] for step in episode["steps"]] == [False] * 5 + [True]


def test_idle_steps_are_dropped_without_being_decoded(tmp_path, modify):
    actions = [(0, 0, 1), (1, 0, 1), (0, 5e-5, 1), (0, 0, -1), (0, 0, -1), (0, 2e-4, -1)]
    idle = [0, 2, 4]
    observations = [{"image": b"\xff\xd8 broken" if t in idle else photo(64, 64)} for t in range(6)]
    episode = rlds_episode(0, observations, lambda t: {"action": np.array(actions[t], np.float32)})
    source = write_dataset(
        tmp_path, rlds_features({"image": F.Image(shape=(64, 64, 3))}), {"train": [episode]}
    )
    steps = read_episodes(modify(source, "resize_and_jpeg_encode,drop_idle_steps"))[0]["steps"]
    np.testing.assert_array_equal([step["action"] for step in steps], np.float32(actions)[[1, 3, 5]])


def test_adding_renaming_and_dropping(mixed, modify):
    output = modify(
        mixed,
        "filter_success, add_episode_id, add_episode_id(key='steps/source/index'),"
        "rename_feature('kind', 'class'),"
        "rename_feature('objects', 'steps/things'), rename_feature(old='episode_metadata', new='meta'),"
        "rename_feature('cloud', 'observation/points'), drop_features(keys=['a/b', 'is_*'])",
    )
    expected = [episode for episode in read_episodes(mixed) if episode["success"]]
    for episode in expected:
        episode.update(episode_id=episode["id"], meta=episode.pop("episode_metadata"))
        for step in episode["steps"]:
            seen = step["observation"]
            seen.update({"class": seen.pop("kind"), "points": seen.pop("cloud")})
            step.update(things=seen.pop("objects"), source={"index": episode["id"]})
            del seen["a/b"], step["is_first"], step["is_last"], step["is_terminal"]
    np.testing.assert_equal(read_episodes(output), expected)
    assert not [
        key for key in read_examples(output)[-1] if "a/b" in key or "cloud" in key or "objects" in key
    ]
    features = tfds.builder_from_directory(str(output)).info.features
    assert features["steps"]["observation"]["class"].names == ["cup", "bowl"]


def test_compressing_loses_nothing(mixed, modify):
    output = modify(mixed, "compress_tensors, compress_tensors(keys=['reward', 'action'])")
    np.testing.assert_equal(read_episodes(output), read_episodes(mixed))
    assert read_examples(output)[5]["steps/observation/grid"].ByteSize() < 500
    assert (
        tfds.builder_from_directory(str(output)).info.features["steps"]["observation"]["grid"].doc.desc
        == "A grid."
    )


@pytest.mark.parametrize(
    ("mods", "message"),
    [
        ("add_episode_id(key='id')", "already a feature id"),
        ("rename_feature('grid', 'cloud')", "already a feature steps/observation/cloud"),
        ("rename_feature('id', 'steps/id')", "enter or leave a sequence"),
        ("rename_feature('gird', 'x')", "Did you mean grid"),
        ("drop_features('*')", "every feature"),
        ("compress_tensors('file_path')", "cannot store with zlib"),
        ("filter_episodes('id', matches='1')", "text takes equals or matches"),
        ("filter_episodes('objects', min=1)", "ambiguous"),
        ("drop_idle_steps(key='reward')", "one vector a step"),
        ("filter_length(min_steps=99)", "No episode is left.*filter_length dropped 7 episodes"),
    ],
)
def test_refusals(mixed, modify, tmp_path, mods, message):
    with pytest.raises(RldsModError, match=message):
        modify(mixed, mods)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "mods",
    [
        "resize_and_jpeg_encode(size=8, keys='image', mode='fit')",
        "crop_images((1, 1, 2, 3)), flip_images, flip_image_channels",
        "filter_success, filter_length(2), filter_episodes('file_path', matches='success')",
        "sample_episodes(every=1), add_episode_id, drop_idle_steps(threshold=3),"
        "trim_steps(1), subsample_steps(2)",
        "map_gripper('invert'), convert_rotation('action', 0, 'euler_xyz', 'axis_angle'),"
        "concat_features(['action', 'reward', 1], 'action'), cast_features('action', 'float32'),"
        "delta_actions('action', [0]), add_constant('steps/robot', 'arm')",
        "drop_features('a/b'), rename_feature('kind', 'class'), compress_tensors",
    ],
)
def test_mod_features_and_mod_dataset_agree_with_the_fast_path(mixed, modify, tmp_path, mods):
    builder = tfds.builder_from_directory(str(mixed))
    features, dataset = builder.info.features, builder.as_dataset(split="train")
    for chosen in choose_mods(mods):
        features, dataset = chosen.mod.mod_features(features), chosen.mod.mod_dataset(dataset)
    by_tfds = write_dataset(tmp_path, features, {"train": [to_python(episode) for episode in dataset]})
    theirs, ours = read_episodes(by_tfds), read_episodes(modify(mixed, mods))
    if "jpeg" in mods:  # TensorFlow's encoder differs from ours by a few levels.
        for first, second in zip(theirs[-1]["steps"], ours[-1]["steps"], strict=True):
            assert psnr(first["observation"]["image"], second["observation"]["image"]) > 35
    else:
        np.testing.assert_equal(ours, theirs)

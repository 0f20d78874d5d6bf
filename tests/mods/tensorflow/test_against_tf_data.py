"""Each mod_dataset gives what it gives on stock TFDS's dataset, and only what it uses is decoded."""

import functools
import io
import itertools
import time
from contextlib import ExitStack

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from rlds_dataset_mod import DataError, modify_dataset
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.mod_functions import FilterSuccess
from rlds_dataset_mod.mods import EpisodeFilter, EpisodeMod
from rlds_dataset_mod.mods.tensorflow.reversal import reversing_quickly
from tests.support import (
    F,
    ids,
    photo,
    read_examples,
    rlds_episode,
    rlds_features,
    shard_paths,
    write_dataset,
)

pytestmark = pytest.mark.compat
ALL = {"a", "b", "any_size", "goal"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Lossless throughout, so that results can be compared exactly."""
    image = F.Image(shape=(8, 12, 3), encoding_format="png")
    observation = {
        "a": image,
        "b": image,
        "any_size": F.Image(shape=(None, None, 3), encoding_format="png"),
        "depth": F.Tensor(shape=(64, 64), dtype=np.float32),
    }

    def episode(n):
        observations = [
            {
                "a": photo(8, 12, 10 * n + t),
                "b": photo(8, 12, 100 + 10 * n + t),
                "any_size": photo(4 + n, 5, t),
                "depth": np.full((64, 64), n + t / 8, np.float32),
            }
            for t in range(3 + n % 2)
        ]
        return rlds_episode(n, observations, goal=photo(8, 12, 200 + n))

    splits = {"train": [episode(n) for n in range(6)]}
    return write_dataset(
        tmp_path_factory.mktemp("data"), rlds_features(observation, goal=image), splits, shards=1
    )


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    """Without images, which makes a mod quick to analyse."""
    splits = {"train": [rlds_episode(n, [{"state": n}]) for n in range(6)]}
    return write_dataset(
        tmp_path_factory.mktemp("data"), rlds_features({"state": np.int64}), splits, shards=1
    )


def on_steps(function):
    return lambda ds: ds.map(lambda episode: {**episode, "steps": function(episode["steps"])})


def on_action(function):
    return on_steps(
        lambda steps: steps.map(lambda s: {**s, "action": function(s["action"], s["observation"])})
    )


def on_observation(function):
    def change(step):
        return {**step, "observation": {**step["observation"], **function(step["observation"], step)}}

    return on_steps(lambda steps: steps.map(change))


def branch(observation, step):
    if step["is_first"]:  # noqa: SIM108
        frame = observation["b"]
    else:
        frame = observation["a"]
    return {"a": frame}


def rank_kept_by_python(action, observation):
    rank = len(observation["a"].shape)
    return tf.ensure_shape(
        tf.numpy_function(lambda value: value + np.float32(rank), [action], tf.float32), [3]
    )


def goal_on_every_step(episode):
    steps = episode["steps"].map(lambda s: {**s, "observation": {**s["observation"], "b": episode["goal"]}})
    return {**episode, "steps": steps}


def with_the_next_frame(step, following):
    return {**step, "observation": {**step["observation"], "b": following["observation"]["a"]}}


def minus_the_mean_id(ds):
    mean = int(np.mean([episode["id"] for episode in ds]))
    return ds.map(lambda episode: {**episode, "id": episode["id"] - mean})


def counted_by_a_variable(ds):
    count = tf.Variable(0, dtype=tf.int64)
    return ds.map(lambda episode: {**episode, "id": count.assign_add(2)})


def through_a_generator(ds):
    def generate():
        return ({**episode, "id": 7 * n} for n, episode in enumerate(ds))

    return tf.data.Dataset.from_generator(generate, output_signature=ds.element_spec)


def brightness_from_python(episode):
    def total(steps):
        return np.int64(sum(step["observation"]["a"].numpy().sum() for step in steps))

    return {**episode, "id": tf.ensure_shape(tf.py_function(total, [episode["steps"]], tf.int64), ())}


def counted_by_an_iterator(ds):
    numbers = iter(tf.data.Dataset.range(100, 200))
    return ds.map(lambda episode: {**episode, "id": next(numbers)})


def drawn_from_a_shuffle(ds):
    numbers = tf.data.Dataset.range(50).shuffle(50, seed=1).take(1)
    return ds.map(lambda episode: {**episode, "id": numbers.get_single_element()})


def all_but_the_last_two(ds):
    count = len(ds)
    return ds.filter(lambda episode: episode["id"] < count - 2)


# The function, and the images that it needs decoded.
PER_EPISODE = {
    "halve": (on_action(lambda action, _: action / 2), set()),
    "mirror": (on_observation(lambda o, _: {"a": o["a"][:, ::-1]}), {"a"}),
    "half_turn": (
        on_observation(lambda o, _: {"a": o["a"][::-1, ::-1], "b": o["b"][..., ::-1, :]}),
        {"a", "b"},
    ),
    "flip_any_rank": (on_observation(lambda o, _: {"b": tf.reverse(o["b"], [-1])}), {"b"}),
    "swap": (on_observation(lambda o, _: {"a": o["b"], "b": o["a"]}), set()),
    "branch": (on_observation(branch), set()),
    "blank": (on_observation(lambda o, _: {"a": tf.zeros_like(o["a"]), "depth": o["depth"] * 2}), {"a"}),
    "filter_steps": (on_steps(lambda steps: steps.filter(lambda s: s["action"][1] != 1).skip(1)), set()),
    "batch": (on_steps(lambda steps: steps.batch(2).unbatch()), set()),
    "reverse_batch": (
        on_steps(lambda s: s.batch(9).map(lambda b: tf.nest.map_structure(lambda v: v[::-1], b)).unbatch()),
        ALL - {"goal"},
    ),
    "goal": (lambda ds: ds.map(goal_on_every_step), set()),
    "twice": (lambda ds: ds.flat_map(lambda e: tf.data.Dataset.from_tensors(e).repeat(e["id"] % 3)), set()),
    "dynamic_shape": (on_action(lambda x, o: x + tf.cast(tf.size(o["any_size"]), tf.float32)), {"any_size"}),
    "tf_shape": (on_action(lambda x, o: x + tf.cast(tf.reduce_sum(tf.shape(o["a"])), tf.float32)), {"a"}),
    "static_shape": (on_action(lambda x, o: x + o["b"].shape.num_elements()), {"b"}),
    "dtype": (on_action(lambda x, o: x * 2 if o["a"].dtype == tf.uint8 else x * 3), {"a"}),
    "is_text": (on_action(lambda x, o: x * 2 if o["a"].dtype == tf.string else x * 3), {"a"}),
    "wiring": (on_observation(lambda o, _: {"b": o["a"] if o["a"].shape.rank else o["b"]}), {"a"}),
    "python": (on_action(rank_kept_by_python), {"any_size"}),
    "steps_to_python": (lambda ds: ds.map(brightness_from_python), ALL),
    "dark": (lambda ds: ds.filter(lambda e: tf.reduce_max(e["goal"]) % 2 == 0), {"goal"}),
}
ACROSS_EPISODES = {
    "take": (lambda ds: ds.skip(1).take(len(ds) // 2), set()),
    "enumerate": (lambda ds: ds.enumerate().filter(lambda n, e: n % 4 == 0).map(lambda n, e: e), set()),
    "shuffle": (lambda ds: ds.shuffle(4, seed=1), set()),
    "pairs": (
        lambda ds: tf.data.Dataset.zip((ds, ds.skip(1))).map(lambda e, f: {**e, "goal": 255 - f["goal"]}),
        {"goal"},
    ),
    "seeded": (
        lambda ds: ds.map(lambda e: {**e, "id": tf.random.uniform((), 0, 999, tf.int64, seed=3)}),
        set(),
    ),
    "variable": (counted_by_a_variable, None),
    "two_passes": (minus_the_mean_id, ALL),
    "generator": (through_a_generator, ALL),
    "after_numpy": (lambda ds: FilterSuccess.mod_dataset(ds.take(4)), ALL),
}


def as_mod(function):
    return type(
        "Custom", (), {"mod_features": staticmethod(lambda f: f), "mod_dataset": staticmethod(function)}
    )


@functools.cache
def plain(folder):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False, num_parallel_calls_for_decode=1)
    return tfds.builder_from_directory(str(folder)).as_dataset(split="train", read_config=config)


def to_python(value):
    if isinstance(value, tf.data.Dataset):
        options = tf.data.Options()  # Optimising each little dataset would take most of the test's time.
        options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
        return list(map(to_python, value.with_options(options)))
    return {key: to_python(item) for key, item in value.items()} if isinstance(value, dict) else value.numpy()


def stored(folder):
    """Each episode's values by key, with the images decoded by Pillow and everything else flat."""

    def values(feature):
        if feature.HasField("bytes_list"):
            return [np.asarray(Image.open(io.BytesIO(file))) for file in feature.bytes_list.value]
        return np.array(feature.float_list.value or feature.int64_list.value)

    return [{key: values(feature) for key, feature in example.items()} for example in read_examples(folder)]


def as_stored(episode):
    columns = {key: [value] for key, value in episode.items() if key != "steps"}
    for step in episode["steps"]:
        observation = {f"observation/{key}": value for key, value in step.pop("observation").items()}
        for key, value in (step | observation).items():
            columns.setdefault(f"steps/{key}", []).append(value)
    return {key: values if np.ndim(values[0]) == 3 else np.ravel(values) for key, values in columns.items()}


@pytest.mark.parametrize("name", [*ACROSS_EPISODES, *PER_EPISODE])
def test_the_result_is_that_of_tf_data(source, modify, monkeypatch, capsys, name):
    function, needed = (PER_EPISODE | ACROSS_EPISODES)[name]
    decoded, value = set(), Cell.value

    def noting(cell):
        if not isinstance(cell.stored, np.ndarray):
            decoded.add(cell.leaf.path[-1])
        return value(cell)

    monkeypatch.setattr(Cell, "value", noting)
    output, printed = modify(source, [as_mod(function)]), capsys.readouterr().out
    np.testing.assert_equal(stored(output), list(map(as_stored, to_python(function(plain(source))))))
    assert needed is None or decoded == needed, printed
    assert ("as one stream" in printed) == (name in ACROSS_EPISODES)
    explained = " ".join(line for line in printed.splitlines() if "Custom decodes" in line)
    assert all(f"{key}," in explained or f"{key}:" in explained for key in decoded)


@pytest.mark.parametrize("function", [counted_by_an_iterator, drawn_from_a_shuffle, all_but_the_last_two])
def test_what_episodes_share_makes_a_stream(blind, modify, capsys, function):
    expected = [int(episode["id"]) for episode in function(plain(blind))]
    assert ids(modify(blind, [as_mod(function)])) == expected
    assert "as one stream" in capsys.readouterr().out


def test_steps_keep_their_order_though_the_options_allow_any(source, modify):
    def first_is_slow(step):
        waited = tf.numpy_function(
            lambda is_first: time.sleep(0.1 * is_first) or is_first, [step["is_first"]], tf.bool
        )
        return {**step, "is_first": tf.ensure_shape(waited, ())}

    def in_any_order(ds):
        options = tf.data.Options()
        options.deterministic = False
        return on_steps(lambda steps: steps.map(first_is_slow, num_parallel_calls=3))(ds).with_options(
            options
        )

    np.testing.assert_equal(stored(modify(source, [as_mod(in_any_order)])), stored(source))


def test_a_number_drawn_in_mod_dataset_is_drawn_once(blind, modify, capsys):
    def offset(ds):
        drawn = int(np.random.default_rng().integers(2**40))
        return ds.map(lambda episode: {**episode, "id": episode["id"] + drawn})

    numbers = ids(modify(blind, [as_mod(offset)]))
    assert [number - numbers[0] for number in numbers] == list(range(6))
    assert "as one stream" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["halve", "mirror", "branch", "filter_steps", "twice", "dark", "take"])
def test_planning_calls_mod_dataset_twice(source, modify, name):
    class Counted:
        def __call__(self, ds):
            print("called", file=calls)
            return (PER_EPISODE | ACROSS_EPISODES)[name][0](ds)

    calls = io.StringIO()
    modify(source, [as_mod(Counted())], max_episodes=2)
    assert calls.getvalue().count("called") == 2 + 1, "and once for the work"


def test_slices_that_reverse_give_what_numpy_gives():
    frames, back, whole = (
        np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3),
        slice(None, None, -1),
        slice(None),
    )
    parts = [back, whole, ..., None, 1, slice(1, None, -1), slice(None, None, -2)]
    with reversing_quickly():
        for index in itertools.product(parts, repeat=3):
            if index.count(...) < 2:
                np.testing.assert_array_equal(tf.constant(frames)[index], frames[index], strict=True)
        mirror = tf.function(lambda frame: frame[:, ::-1]).get_concrete_function(tf.constant(frames[0]))
    assert "ReverseV2" in {operation.type for operation in mirror.graph.get_operations()}


def test_slicing_is_restored_when_calls_on_two_threads_overlap():
    before, first, second = tf.Tensor.__getitem__, ExitStack(), ExitStack()
    first.enter_context(reversing_quickly())
    second.enter_context(reversing_quickly())
    first.close()
    assert tf.Tensor.__getitem__ is not before, "or two traces of one mod would differ"
    second.close()
    assert tf.Tensor.__getitem__ is before


class NoteId(EpisodeFilter):
    def __init__(self, when: str):
        self.when = when

    def keep(self, episode):
        print(self.when, episode["action"][0], episode.id)
        return True


def noted_ids(source, modify, capsys, function):
    modify(source, [NoteId("<"), as_mod(function), NoteId(">")])
    lines = capsys.readouterr().out.splitlines()
    return ({line[1:] for line in lines if line[0] == mark} for mark in "<>")


@pytest.mark.parametrize("name", ["steps_to_python", "twice", "shuffle"])
def test_episodes_keep_their_ids(source, modify, capsys, name):
    before, after = noted_ids(source, modify, capsys, (PER_EPISODE | ACROSS_EPISODES)[name][0])
    assert len({line.split()[-1] for line in after}) >= 4 and after <= before


def flipping_all(observation, _):
    return {key: value[::-1] for key, value in observation.items()}


def test_an_episode_does_not_take_the_id_of_the_one_that_lent_its_goal(source, modify, capsys):
    def relabel(ds):
        pairs = tf.data.Dataset.zip((on_observation(flipping_all)(ds), ds.skip(1)))
        return pairs.map(lambda episode, other: {**episode, "goal": other["goal"]})

    before, after = noted_ids(source, modify, capsys, relabel)
    known = {line.split()[-1] for line in before}
    assert len(after) == 5 and all(line in before or line.split()[-1] not in known for line in after)


def with_one_camera_late(step, following):
    observation = {**flipping_all(step["observation"], step), "b": following["observation"]["b"]}
    return {**step, "observation": observation}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (on_steps(lambda steps: steps.filter(lambda s: s["action"][1] != 2)), "[1 3]"),
        (lambda ds: on_steps(lambda steps: steps.skip(1))(ds.map(goal_on_every_step)), "[2 3]"),
        (on_observation(flipping_all), "[1 2 3]"),
        (lambda ds: on_steps(lambda s: s.shuffle(3))(on_observation(flipping_all)(ds)), "[-1 -1 -1]"),
        (on_steps(lambda s: tf.data.Dataset.zip((s, s.skip(1))).map(with_the_next_frame)), "[-1 -1]"),
        (on_steps(lambda s: tf.data.Dataset.zip((s, s.skip(1))).map(with_one_camera_late)), "[-1 -1]"),
        (
            lambda ds: on_steps(
                lambda s: s.map(lambda step: step, num_parallel_calls=2, deterministic=False)
            )(on_observation(flipping_all)(ds)),
            "[-1 -1 -1]",
        ),
    ],
)
def test_steps_are_traced_to_the_source_or_said_to_be_unknown(source, modify, capsys, function, expected):
    class Note(EpisodeMod):
        def edit(self, episode):
            print(episode.index, episode.source_steps)

    modify(source, ["trim_steps(first=1)", as_mod(function), Note], max_episodes=2)
    assert f"1 {expected}" in capsys.readouterr().out.splitlines()


def test_the_global_seed_gives_the_order_of_tf_data(blind, modify):
    episodes = plain(blind)
    try:
        tf.random.set_seed(5)
        expected = [int(episode["id"]) for episode in episodes.shuffle(6)]
        assert ids(modify(blind, [as_mod(lambda ds: ds.shuffle(6))])) == expected
    finally:
        tf.random.set_seed(None)


def test_streams_follow_each_other_among_other_mods(source, modify, capsys):
    first, second = as_mod(lambda ds: ds.skip(1)), as_mod(lambda ds: ds.repeat(2).take(5))
    output = modify(source, ["filter_success", first, "trim_steps(first=1)", second, "add_episode_id"])
    assert ids(output) == [1, 3, 4, 1, 3]
    assert [example["episode_id"].int64_list.value[0] for example in read_examples(output)] == [0, 1, 2, 3, 4]
    printed = capsys.readouterr().out
    assert all(f"dropped {what}" in printed for what in ("2 episodes", "1 episode", "3 steps"))


def test_damage_in_a_stream_is_located_or_skipped(robot_copy, tmp_path):
    shard = shard_paths(robot_copy)[0]
    content = bytearray(shard.read_bytes())
    content[500] ^= 1
    shard.write_bytes(content)
    arguments = (robot_copy, None, tmp_path, [as_mod(lambda ds: ds.take(2).ignore_errors())])
    with pytest.raises(DataError, match=r"Damaged input in split train.*episode 0"):
        modify_dataset(*arguments, n_workers=1, splits=["train"])
    summary = modify_dataset(*arguments, n_workers=1, splits=["train"], on_error="skip")
    assert (ids(summary.path), summary.episodes_skipped) == ([1, 2], 1)


def test_a_renamed_camera_keeps_its_bytes_undecoded(robot, modify, monkeypatch):
    class Rename:
        @classmethod
        def mod_features(cls, features):
            return F.FeaturesDict(
                {"steps": F.Dataset({"hand": features["steps"]["observation"]["wrist_image"]})}
            )

        @classmethod
        def mod_dataset(cls, ds):
            return ds.map(
                lambda e: {"steps": e["steps"].map(lambda s: {"hand": s["observation"]["wrist_image"]})}
            )

    monkeypatch.setattr(
        Cell, "value", lambda cell: cell.stored if cell.leaf.is_text else pytest.fail("decoded")
    )
    expected = {"steps/hand": read_examples(robot)[0]["steps/observation/wrist_image"]}
    assert read_examples(modify(robot, [Rename], max_episodes=1)) == [expected]

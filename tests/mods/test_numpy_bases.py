"""What the NumPy bases promise their authors, checked on what stock TFDS reads back."""

import io
import os
import threading
import weakref

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from rlds_dataset_mod import ModError, RldsModError, modify_dataset
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.tfds.example_store import ExampleStore
from rlds_dataset_mod.mods import BatchMod, EpisodeFilter, EpisodeMod, StepFilter
from tests.support import F, read_episodes, read_examples, rlds_episode, rlds_features, write_dataset

pytestmark = pytest.mark.compat


def editing(function):
    return type("Custom", (EpisodeMod,), {"edit": lambda self, episode: function(episode)})


def run(source, folder, mods, **options):
    return modify_dataset(source, None, folder / "out", mods, **{"n_workers": 1, **options})


def column(episode, key):
    return [step[key].tolist() for step in episode["steps"]]


def test_a_change_that_is_never_assigned_is_warned_of(robot, tmp_path):
    def edit(episode):
        episode["action"][:, -1] *= -1
        state = episode["state"]
        state += 1
        episode["state"] = state * 2
        assert episode.get("absent", 7) == 7
        assert episode.get("id") == episode["id"]

    summary = run(robot, tmp_path, [editing(edit)], max_episodes=2)
    (warning,) = summary.warnings
    assert 'episode["steps/action"] = values' in warning
    assert column(read_episodes(summary.path)[0], "action")[0] == [0, 0, 1]


def jpeg(height, width):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(255, size=(height, width, 3), dtype=np.uint8)).save(
        file, "jpeg"
    )
    return file.getvalue()


@pytest.mark.parametrize("content", [b"junk", b"", jpeg(72, 96)[:900], jpeg(8, 8)], ids=range(4))
def test_bytes_that_are_not_the_declared_image_are_refused(robot, modify, content):
    mod = editing(lambda episode: episode.__setitem__("image", [content] * 3))
    with pytest.raises(ModError, match=r"mod Custom: steps/observation/image (was given|is declared)"):
        modify(robot, [mod], on_error="skip")


def test_read_then_assign_decodes_each_frame_once(robot, modify, monkeypatch):
    def edit(episode):
        frames = episode["wrist_image"]
        frames[0] = 0
        episode["wrist_image"] = frames

    decoded, value = [], Cell.value
    monkeypatch.setattr(
        Cell, "value", lambda c: decoded.append(not isinstance(c.stored, np.ndarray)) or value(c)
    )
    output = modify(robot, [editing(edit)], max_episodes=1, splits=["train"])
    assert sum(decoded) == 3
    assert read_examples(output)[0]["steps/observation/wrist_image"].bytes_list.value[0][:2] == b"\xff\xd8"


def test_an_added_image_is_stored_as_one(robot, modify):
    class AddGoal(EpisodeMod):
        def prepare(self, schema):
            return schema.add("goal", (72, 96, 3), np.uint8, kind="image", encoding="jpeg").add(
                "steps/exact", (72, 96, 3), np.uint8, kind="image"
            )

        def edit(self, episode):
            episode["goal"], episode["exact"] = episode["image"][-1], episode["image"]

    output = modify(robot, [AddGoal], max_episodes=1)
    assert isinstance(tfds.builder_from_directory(str(output)).info.features["goal"], F.Image)
    assert read_examples(output)[0]["goal"].bytes_list.value[0][:2] == b"\xff\xd8"
    step = read_episodes(output)[0]["steps"][1]
    np.testing.assert_array_equal(step["exact"], step["observation"]["image"])


def test_setup_runs_once_in_each_worker_and_is_not_sent(robot, tmp_path):
    log = tmp_path / "log"

    class Means(BatchMod):
        KEYS, BATCH_SIZE = "*image", 2

        def prepare(self, schema):
            return schema.add("steps/of_image", (2,), np.float32).add(
                "steps/of_wrist_image", (2,), np.float32
            )

        def output_key(self, leaf):
            return f"of_{leaf.path[-1]}"

        def setup(self):
            self.lock = threading.Lock()
            with open(os.fspath(log), "a") as file:
                print(os.getpid(), file=file)

        def apply_batch(self, values, leaf):
            with self.lock:
                return [(frame.mean(), len(values)) for frame in values]

    summary = run(robot, tmp_path, [Means], n_workers=2, preview=tmp_path / "preview.png")
    processes = log.read_text().split()
    assert len(processes) == len(set(processes)) == 3
    for step, size in zip(read_episodes(summary.path)[5]["steps"], [2, 2, 1], strict=True):
        np.testing.assert_allclose(step["of_image"], [step["observation"]["image"].mean(), size], 1e-6)
    assert run(robot, tmp_path, [Means]).status == "already_done"


def test_a_batch_mod_on_images_holds_one_batch(robot, modify):
    alive = []

    class Invert(BatchMod):
        KEYS, BATCH_SIZE = ["image", "language_instruction"], 2

        def apply_batch(self, values, leaf):
            if leaf.is_text:
                return [text.decode().upper() for text in values]
            assert not any(batch() is not None for batch in alive)
            alive.append(weakref.ref(values))
            return 255 - values

    output = modify(robot, [Invert], max_episodes=1, splits=["train"])
    assert len(alive) == 2
    for old, new in zip(read_episodes(robot)[0]["steps"], read_episodes(output)[0]["steps"], strict=True):
        np.testing.assert_array_equal(new["observation"]["image"], 255 - old["observation"]["image"])
        assert new["language_instruction"] == b"TASK 0"
    short = type("Short", (Invert,), {"apply_batch": lambda self, values, leaf: values[1:]})
    with pytest.raises(ModError, match="given 2 values and returned 1"):
        modify(robot, [short])


def test_a_mod_counts_and_reports(robot, tmp_path, capsys):
    class Long(EpisodeFilter):
        def prepare(self, schema):
            self.note("counting")
            return schema

        def keep(self, episode):
            episode.count("steps", episode.num_steps)
            return True

        def final_report(self, counts):
            return [f"saw {dict(counts)}"]

    run(robot, tmp_path, [Long])
    printed = capsys.readouterr().out
    assert all(
        line in printed for line in ("Long: counting", "Long: saw {'steps': 45}", "Long dropped nothing")
    )


@pytest.fixture(scope="module")
def rewarded(tmp_path_factory):
    """Two episodes of five steps with the rewards 1, 2, 4, 8 and 16, in which is_last is never set."""
    features = rlds_features({"state": np.float32}, {"reward": np.float32})
    episodes = [
        rlds_episode(n, [{"state": 0}] * 5, lambda t: {"reward": 2**t, "is_last": False}) for n in (0, 1)
    ]
    return write_dataset(tmp_path_factory.mktemp("rewarded"), features, {"train": episodes})


@pytest.mark.parametrize("carries", [False, True])
def test_a_step_filter_warns_of_what_it_loses_or_carries_it(rewarded, tmp_path, carries):
    class Odd(StepFilter):
        carry = carries

        def keep_steps(self, episode):
            return (np.arange(5) % 2 == 1) | (episode.index == 1)

    summary = run(rewarded, tmp_path, [Odd])
    cut, whole = read_episodes(summary.path)
    assert column(cut, "reward") == ([1 + 2 + 4, 8 + 16] if carries else [2, 8])
    assert column(cut, "is_terminal") == [False, carries]
    assert column(whole, "is_last") == [False] * 4 + [True]
    lost = ["it dropped 1 terminal step and 3 steps with a reward" in text for text in summary.warnings]
    assert lost == ([] if carries else [True])


def test_a_bfloat16_reward_is_carried(rewarded, modify):
    output = modify(rewarded, "cast_features('reward', 'bfloat16'), trim_steps(last=1, carry=True)")
    assert column(read_episodes(output)[0], "reward") == [1, 2, 4, 8 + 16]


def test_a_feature_moves_into_a_dict_of_its_own_name(robot, modify):
    mods = [
        "rename_feature(old='action', new='action/x'), rename_feature(old='steps/action', new='action/x')",
        "trim_steps(first=1), rename_feature(old='observation', new='observation/state')",
    ]
    step = read_episodes(modify(robot, mods, max_episodes=1))[0]["steps"][0]
    assert step["action"]["x"]["x"].tolist() == [0, 1, 1]
    assert step["observation"]["state"]["state"].tolist() == [1, 0]


def test_lack_of_memory_and_failed_reads_are_not_the_mods_bug_or_damage(robot, modify, monkeypatch):
    with pytest.raises(RldsModError, match=r"^There is not enough memory.*mod Custom") as failure:
        modify(robot, [editing(lambda episode: np.empty(1 << 60, np.uint8))], on_error="skip")
    assert not isinstance(failure.value, ModError | DataError)
    monkeypatch.setattr(ExampleStore, "features", property(lambda store: os.read(-1, 1)))
    with pytest.raises(OSError, match="Bad file descriptor"):
        modify(robot, [editing(lambda episode: episode["action"])], on_error="skip")


def test_bfloat16_and_optional_tensors(tmp_path, modify):
    class Same:
        mod_features = mod_dataset = staticmethod(lambda value: value)

    def edit(episode):
        episode["half"] = episode["half"][::-1]
        episode["maybe"] = np.maximum(episode["maybe"], -1)

    import tensorflow as tf  # Workers import this module, and would each pay for it.

    half = F.Tensor(shape=(2,), dtype=tf.bfloat16, encoding="bytes")
    try:
        features = {
            "steps": F.Dataset({"half": half}),
            "maybe": F.Tensor(shape=(), dtype=np.int32, optional=True),
        }
    except TypeError:
        pytest.skip("this TFDS has no optional tensors")
    steps = [{"half": np.array([t, 0.5], tf.bfloat16.as_numpy_dtype)} for t in range(3)]
    source = write_dataset(tmp_path, features, {"train": [{"steps": steps, "maybe": m} for m in (4, None)]})
    episodes = read_episodes(modify(source, ["trim_steps(first=1)", editing(edit), Same]))
    assert [episode["maybe"] for episode in episodes] == [4, -1]
    assert column(episodes[1], "half") == [[2, 0.5], [1, 0.5]]

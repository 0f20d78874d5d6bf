"""Users' own mods: on the NumPy bases, and with nothing but mod_features and mod_dataset."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rlds_dataset_mod import ModError, RldsModError
from rlds_dataset_mod.mod_functions import (
    TFDS_MOD_FUNCTIONS,
    FlipImgChannels,
    ResizeAndJpegEncode,
    TfdsModFunction,
    mod_obs_features,
)
from rlds_dataset_mod.mods import EpisodeFilter, EpisodeMod, StepFilter, ValueMod
from tests.support import F, folder_bytes, read_episodes, read_examples, run_command

pytestmark = pytest.mark.compat


def dataset_mod(function):
    return type(
        "Custom",
        (),
        {"mod_features": classmethod(lambda cls, features: features), "mod_dataset": staticmethod(function)},
    )


def step_mod(function):
    return dataset_mod(
        lambda ds: ds.map(lambda episode: {**episode, "steps": episode["steps"].map(function)})
    )


def first_step(folder):
    return read_episodes(folder)[0]["steps"][0]


def test_a_dataset_mod_leaves_untouched_values_byte_for_byte(robot, modify, capsys):
    output = modify(
        robot, ["filter_success", step_mod(lambda s: {**s, "action": -s["action"]}), "add_episode_id"]
    )
    assert "slow path (TensorFlow) for Custom" in capsys.readouterr().out
    source = [example for example in read_examples(robot) if example["success"].int64_list.value[0]]
    for before, after in zip(source, read_examples(output), strict=True):
        assert list(after.pop("steps/action").float_list.value) == [
            -x for x in before.pop("steps/action").float_list.value
        ]
        assert after.pop("episode_id") == before["id"]
        assert after == before


def test_images_are_encoded_once_across_a_dataset_mod(robot, modify):
    mods = ["resize_and_jpeg_encode(size=40)", dataset_mod(lambda ds: ds), "flip_image_channels"]
    assert read_examples(modify(robot, mods)) == read_examples(modify(robot, mods[::2]))


def test_a_dataset_mod_may_yield_more_or_fewer_episodes(robot, modify):
    mod = dataset_mod(lambda ds: ds.flat_map(lambda e: ds.from_tensors(e).repeat(e["id"] % 3)))
    assert [episode["id"] for episode in read_episodes(modify(robot, [mod], max_episodes=6))] == [
        1,
        2,
        2,
        4,
        5,
        5,
    ]


def test_a_mod_written_for_the_original(robot, modify):
    class Grey(TfdsModFunction):
        @classmethod
        def mod_features(cls, features):
            grey = F.Image(shape=(72, 96, 1), encoding_format="png")
            return mod_obs_features(features, lambda key, feature: grey if key == "wrist_image" else feature)

        @classmethod
        def mod_dataset(cls, ds):
            def convert(step):
                step["observation"]["wrist_image"] = step["observation"]["wrist_image"][..., :1]
                return step

            return step_mod(convert).mod_dataset(ds)

    TFDS_MOD_FUNCTIONS["my-grey"] = Grey
    output = modify(robot, "my-grey", max_episodes=1)
    np.testing.assert_array_equal(
        first_step(output)["observation"]["wrist_image"],
        first_step(robot)["observation"]["wrist_image"][..., :1],
    )
    assert (
        tfds.builder_from_directory(str(output)).info.features["steps"]["observation"]["image"].doc.desc
        == "Main camera."
    )


def test_overrides_of_a_built_in_are_honoured(robot, modify):
    class ResizeThenNegate(ResizeAndJpegEncode):
        @classmethod
        def mod_dataset(cls, ds):
            return step_mod(lambda s: {**s, "action": -s["action"]}).mod_dataset(super().mod_dataset(ds))

    class ResizeToPng(ResizeAndJpegEncode):
        MAX_RES = 20

        @classmethod
        def mod_features(cls, features):
            png = F.Image(shape=(20, 20, 3), encoding_format="png")
            return mod_obs_features(
                super().mod_features(features), lambda key, f: png if "image" in key else f
            )

    step = first_step(modify(robot, [ResizeThenNegate(size=24)], max_episodes=1))
    assert (step["observation"]["image"].shape, step["action"][2]) == ((24, 24, 3), -1)
    example = read_examples(modify(robot, [ResizeToPng], max_episodes=1))[0]
    assert example["steps/observation/wrist_image"].bytes_list.value[0].startswith(b"\x89PNG")


def test_changed_class_attributes_reach_workers_on_the_fast_path(robot, modify, monkeypatch, capsys):
    class FlipWrist(FlipImgChannels):
        FLIP_KEYS = ["wrist_image"]

    monkeypatch.setattr(ResizeAndJpegEncode, "MAX_RES", 24)
    output = modify(robot, ["resize_and_jpeg_encode", FlipWrist], n_workers=2)
    assert "fast path" in capsys.readouterr().out
    expected = modify(robot, "resize_and_jpeg_encode(size=24),flip_wrist_image_channels")
    assert folder_bytes(output, "*tfrecord*") == folder_bytes(expected, "*tfrecord*")


def test_the_numpy_bases(robot, modify):
    class Scale(ValueMod):
        KEYS = ["action"]

        def __init__(self, by: float = 1.0):
            self.by = by

        def output(self, leaf):
            return leaf.replace(shape=(2,))

        def apply(self, value, leaf):
            value *= self.by
            return value[:2]

    class Shout(ValueMod):
        KEYS = "language_instruction"

        def apply(self, value, leaf):
            return value.decode().upper()

    class AddReturn(EpisodeMod):
        def prepare(self, schema):
            return schema.add("steps/total", (), np.float32).add("length", (), np.int32).drop("wrist_image")

        def edit(self, episode):
            episode["total"] = episode["action"][:, 1].cumsum()
            episode["length"] = len(episode["wrist_image"])

    class Odd(EpisodeFilter):
        def keep(self, episode):
            return episode["id"] % 2

    class Moving(StepFilter):
        def keep_steps(self, episode):
            return episode["state"][:, 0] > 0

    TFDS_MOD_FUNCTIONS["scale"] = Scale
    episodes = read_episodes(modify(robot, ["scale(by=2)", Shout, AddReturn, Odd, Moving], n_workers=2))
    assert [(episode["id"], episode["length"]) for episode in episodes] == [(n, 3) for n in range(1, 12, 2)]
    steps = [
        (list(s["action"]), s["total"], s["language_instruction"], s["is_first"])
        for s in episodes[1]["steps"]
    ]
    assert steps == [([6, 2], 2, b"TASK 3", True), ([6, 4], 6, b"TASK 3", False)]
    with pytest.raises(RldsModError, match=r"by must be float.*\n.*scale\(by: float = 1.0\)"):
        modify(robot, "scale(by='x')")


def fail_a_check(step):
    import tensorflow as tf  # Not at the top, since workers import this file.

    return {**step, "action": tf.debugging.check_numerics(step["action"] / 0, "broken")}


def numpy_mod(base, **members):
    return type("Custom", (base,), members)


@pytest.mark.parametrize(
    ("mod", "message"),
    [
        (
            numpy_mod(ValueMod, KEYS="action", apply=lambda s, v, leaf: v.astype(float)),
            r"float32.*value is \(3,\), float64",
        ),
        (numpy_mod(ValueMod, KEYS="image", apply=lambda s, v, leaf: v[1:]), r"value is \(71, 96, 3\)"),
        (
            numpy_mod(ValueMod, KEYS="image", apply=lambda s, v, leaf: 1 / 0),
            r"test_custom.py.*ZeroDivisionError",
        ),
        (
            numpy_mod(EpisodeMod, edit=lambda s, e: e.__setitem__("action", e["action"][1:])),
            "2 values for 3 steps",
        ),
        (numpy_mod(EpisodeMod, edit=lambda s, e: e.__setitem__("id", 0.5)), "id is declared"),
        (
            numpy_mod(EpisodeMod, edit=lambda s, e: None, prepare=lambda s, schema: schema.add("x", (), int)),
            "no value",
        ),
        (numpy_mod(EpisodeFilter, keep=lambda s, e: None), "returned None"),
        (numpy_mod(EpisodeFilter, keep=lambda s, e: e["nope"]), "no feature matches 'nope'"),
        (numpy_mod(StepFilter, keep_steps=lambda s, e: [0, 1, 1]), "must return 3 bools"),
        (step_mod(lambda s: {**s, "action": s["action"][:2]}), r"value is \(2,\)"),
        (step_mod(lambda s: {**s, "extra": 1}), "holds extra"),
        (
            step_mod(fail_a_check),
            "broken",
        ),
    ],
)
def test_a_mods_bug_is_named_and_never_skipped(robot, modify, mod, message):
    with pytest.raises(ModError, match=rf"(?s)split train.*episode 0: mod Custom.*{message}"):
        modify(robot, [mod], on_error="skip")


def test_a_mod_dataset_that_cannot_be_traced_fails_before_any_work(robot, modify):
    with pytest.raises(ModError, match=r"^mod Custom: mod_dataset must return a tf.data.Dataset"):
        modify(robot, [dataset_mod(lambda ds: None)])


def test_an_assignment_is_a_copy_and_spares_unchanged_frames(robot, modify):
    class Edits(EpisodeMod):
        def prepare(self, schema):
            return schema.add("steps/raw", (3,), np.float32)

        def edit(self, episode):
            episode["raw"] = action = episode["action"]
            action *= 100
            episode["action"] = action + episode["raw"]
            frames = episode["wrist_image"]
            frames[0] = 0
            episode["wrist_image"] = frames

    output = modify(robot, [Edits], max_episodes=1)
    step = first_step(output)
    assert (step["raw"][2], step["action"][2], step["observation"]["wrist_image"].max()) == (1, 101, 0)
    before, after = (
        read_examples(f)[0]["steps/observation/wrist_image"].bytes_list.value for f in (robot, output)
    )
    assert after[1:] == before[1:]


MODULE = """
from absl import flags
from rlds_dataset_mod.mods import EpisodeFilter

flags.DEFINE_integer("most", 99, "")
BAD = set()

class DropBad(EpisodeFilter):
    def keep(self, episode):
        return episode.index not in BAD and 1 <= episode.index <= flags.FLAGS.most
"""
SCRIPT = """
import pathlib, sys
from absl import flags
from rlds_dataset_mod import modify_dataset
import my_module

flags.FLAGS(["script", "--most=5"])
modify_dataset(sys.argv[1], None, "first", "filter_success", plugin="earlier.py", n_workers=1)
my_module.BAD.update({2, 3})
file = pathlib.Path(my_module.__file__)
file.write_text(file.read_text().replace("1 <=", "0 <=  "))
modify_dataset(sys.argv[1], None, "second", [my_module.DropBad, "earlier"], n_workers=2)
"""
EARLIER_PLUGIN = """
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, FilterSuccess
class Earlier(FilterSuccess): pass
TFDS_MOD_FUNCTIONS["earlier"] = Earlier
"""


def test_workers_see_an_imported_module_as_this_process_does(robot, tmp_path):
    for name, code in {"my_module": MODULE, "script": SCRIPT, "earlier": EARLIER_PLUGIN}.items():
        (tmp_path / f"{name}.py").write_text(code)
    result = subprocess.run(
        [sys.executable, "script.py", robot], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert [episode["id"] for episode in read_episodes(tmp_path / "second" / "robot" / "1.0.0")] == [1, 4]


PLUGIN = """
import threading
import tensorflow as tf
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, ResizeAndJpegEncode
from neighbour import FACTOR

LOCK = threading.Lock()
ResizeAndJpegEncode.MAX_RES = 24

class Scale:
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        def scale(step):
            if step["is_first"]:
                step["action"] = step["action"] * FACTOR
            return step
        with LOCK:
            return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(scale)})

TFDS_MOD_FUNCTIONS["scale"] = Scale
"""


def test_a_plugin_with_several_workers(robot, tmp_path):
    (tmp_path / "my mods.py").write_text(PLUGIN)
    (tmp_path / "neighbour.py").write_text("FACTOR = 5.0")
    flags = {"dataset": robot, "target_dir": tmp_path, "plugin": tmp_path / "my mods.py", "n_workers": 2}
    result = run_command("modify", mods="scale, resize_and_jpeg_encode", **flags)
    assert result.returncode == 0, result.stderr
    steps = read_episodes(tmp_path / "robot" / "1.0.0")[-1]["steps"]
    assert [step["action"][2] for step in steps] == [5, 1, 1]
    assert steps[0]["observation"]["image"].shape == (24, 24, 3)


def test_without_tensorflow_a_slow_mod_gets_the_install_command(robot, tmp_path):
    (tmp_path / "plugin.py").write_text("import tensorflow")
    script = f"""
        import sys
        sys.modules["tensorflow"] = None
        from rlds_dataset_mod import RldsModError, modify_dataset
        class Slow:
            mod_features = mod_dataset = staticmethod(lambda value: value)
        for options in ({{"mods": [Slow]}}, {{"mods": "own", "plugin": "{tmp_path}/plugin.py"}}):
            try:
                modify_dataset("{robot}", target_dir="{tmp_path}", **options)
            except RldsModError as error:
                print(error)
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert result.stdout.count("pip install 'rlds_dataset_mod[tf]'") == 2, result.stderr

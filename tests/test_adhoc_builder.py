import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rlds_dataset_mod import ModError
from rlds_dataset_mod.multithreaded_adhoc_tfds_builder import MultiThreadedAdhocDatasetBuilder
from tests.support import F, lanczos, photo, psnr, read_episodes

pytestmark = pytest.mark.compat

USERS_SCRIPT = """
import functools
from absl import app, flags
import tensorflow_datasets as tfds
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, ResizeAndJpegEncode
from rlds_dataset_mod.multithreaded_adhoc_tfds_builder import MultiThreadedAdhocDatasetBuilder

FLAGS = flags.FLAGS
for name in ("dataset", "data_dir", "target_dir"):
    flags.DEFINE_string(name, None, "")
flags.DEFINE_list("mods", None, "")
for name in ("n_workers", "max_episodes_in_memory"):
    flags.DEFINE_integer(name, 2, "")

def episodes(source, split):
    dataset = source.as_dataset(split=split)
    for name in FLAGS.mods:
        dataset = TFDS_MOD_FUNCTIONS[name].mod_dataset(dataset)
    yield from tfds.as_numpy(dataset)

def main(argv):
    ResizeAndJpegEncode.MAX_RES = 48
    source = tfds.builder(FLAGS.dataset, data_dir=FLAGS.data_dir)
    features = source.info.features
    for name in FLAGS.mods:
        features = TFDS_MOD_FUNCTIONS[name].mod_features(features)
    made = MultiThreadedAdhocDatasetBuilder(
        name=FLAGS.dataset, version=source.version, features=features,
        split_datasets=dict(source.info.splits),
        config=source.builder_config, data_dir=FLAGS.target_dir, description="Made by a script.",
        generator_fcn=functools.partial(episodes, source=source), n_workers=FLAGS.n_workers,
        max_episodes_in_memory=FLAGS.max_episodes_in_memory,
    )
    made.download_and_prepare()
    print("counted", made.info.splits["train"].num_examples, len(list(made.as_dataset(split="val"))))

app.run(main)
"""


def test_a_users_script_with_its_own_flags(robot, tmp_path):
    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    flags = ["--dataset=robot", f"--data_dir={robot.parents[1]}", f"--target_dir={tmp_path}"]
    flags += ["--mods=add_episode_id,resize_and_jpeg_encode,filter_success", "--max_episodes_in_memory=3"]
    result = subprocess.run([sys.executable, tmp_path / "script.py", *flags], capture_output=True, text=True)
    assert "counted 8 2" in result.stdout, result.stderr
    episodes = read_episodes(tmp_path / "robot" / "1.0.0")
    assert (
        [episode["id"] for episode in episodes]
        == [e["episode_id"] for e in episodes]
        == [0, 1, 3, 4, 6, 7, 9, 10]
    )
    reference = lanczos(read_episodes(robot)[0]["steps"][0]["observation"]["image"], (48, 48))
    assert psnr(episodes[0]["steps"][0]["observation"]["image"], reference) > 30


def build(robot, data_dir, generate):
    features = {
        "label": F.ClassLabel(names=["a", "b"]),
        "steps": F.Dataset({"x": F.Tensor(shape=(2,), dtype=np.float32)}),
        "image": F.Image(),
    }
    builder = MultiThreadedAdhocDatasetBuilder(
        name="made",
        version="2.0.0",
        features=F.FeaturesDict(features),
        split_datasets={"val": tfds.builder_from_directory(str(robot)).info.splits["val"]},
        config=tfds.core.BuilderConfig(name="small"),
        data_dir=data_dir,
        generator_fcn=generate,
        n_workers=1,
        max_episodes_in_memory=1,
    )
    builder.download_and_prepare()


def test_plain_python_values_and_a_config(robot, tmp_path):
    slices = []

    def generate(split):
        slices.append(split)
        yield {"label": "b", "steps": iter([{"x": [1, 2.5]}]), "image": photo(5, 6)}

    build(robot, tmp_path, generate)
    assert slices == ["val[0:1]", "val[1:2]", "val[2:3]"]
    episode = read_episodes(tfds.builder("made", data_dir=tmp_path).data_dir, "val")[0]
    np.testing.assert_equal(episode, {"label": 1, "steps": [{"x": [1, 2.5]}], "image": photo(5, 6)})


def test_a_value_that_does_not_fit_is_named(robot, tmp_path):
    with pytest.raises(ModError, match=r"val\[0:1\].*steps/x is declared"):
        build(
            robot, tmp_path, lambda split: [{"label": 0, "steps": [{"x": np.zeros(3)}], "image": photo(5, 6)}]
        )

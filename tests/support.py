"""Writes and reads datasets with stock TFDS and TensorFlow, the oracles of these tests."""

import atexit
import functools
import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from etils import epy

# A worker imports the test module that defines its mod, and so this one. TensorFlow would cost it seconds.
with epy.lazy_imports():
    import tensorflow as tf

REPOSITORY = Path(__file__).resolve().parents[1]
F = tfds.features
_decoders = {}
# TensorFlow 2.15 prints errors for functions that outlive its own modules.
atexit.register(lambda: (_decoders.clear(), gc.collect()))


def write_dataset(
    data_dir, features, splits, *, name="robot", version="1.0.0", shards=1, config=None, **info
):
    """`splits` maps names to lists of episodes, which keep their order. Returns the version folder."""
    features = F.FeaturesDict(features) if isinstance(features, dict) else features
    folder = Path(data_dir, name, config or "", version)
    folder.mkdir(parents=True)
    identity = tfds.core.DatasetIdentity(
        name=name,
        version=tfds.core.Version(version),
        data_dir=str(folder),
        module_name="tests",
        config_name=config,
    )
    dataset_info = tfds.core.DatasetInfo(builder=identity, features=features, **info)
    dataset_info.set_file_format("tfrecord")
    split_infos = []
    for split, episodes in splits.items():
        records = [features.serialize_example(episode) for episode in episodes]
        groups = np.array_split(np.arange(len(records)), shards)
        template = tfds.core.ShardedFileTemplate(
            data_dir=str(folder), dataset_name=name, split=split, filetype_suffix="tfrecord"
        )
        for path, group in zip(template.sharded_filepaths(shards), groups, strict=True):
            write_records(path, [records[position] for position in group])
        split_infos.append(
            tfds.core.SplitInfo(
                name=split,
                shard_lengths=[len(group) for group in groups],
                num_bytes=sum(map(len, records)),
                filename_template=template,
            )
        )
    dataset_info.set_splits(tfds.core.SplitDict(split_infos))
    dataset_info.write_to_directory(str(folder))
    return folder


def write_records(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)


def shard_paths(folder, split="train"):
    return [Path(path) for path in tfds.builder_from_directory(str(folder)).info.splits[split].filepaths]


def read_records(folder, split="train"):
    paths = [str(path) for path in shard_paths(folder, split)]
    return [record.numpy() for record in tf.data.TFRecordDataset(paths)]


def read_examples(folder, split="train"):
    """Each episode's stored Features by key."""
    return [dict(tf.train.Example.FromString(r).features.feature) for r in read_records(folder, split)]


def ids(folder, split="train"):
    return [example["id"].int64_list.value[0] for example in read_examples(folder, split)]


def read_episodes(folder, split="train"):
    """Decoded episodes in the order of the files, with `steps` as a list."""
    builder = tfds.builder_from_directory(str(folder))
    features = builder.info.features
    # Tracing TFDS's decoder takes far longer than reading. So features that `as_dataset` has opened once are
    # read with a decoder that is kept.
    key = json.dumps(features.to_json(), sort_keys=True)
    if key in _decoders and split in builder.info.splits.keys():  # noqa: SIM118  `in` would parse slices.
        of_split = builder.info.splits[split]
        shards = [list(tf.data.TFRecordDataset(str(path))) for path in of_split.filepaths]
        assert list(map(len, shards)) == of_split.shard_lengths
        return [to_python(_decoders[key](record)) for shard in shards for record in shard]
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    episodes = [to_python(episode) for episode in builder.as_dataset(split=split, read_config=config)]
    _decoders[key] = tf.function(
        features.deserialize_example, [tf.TensorSpec((), tf.string)], autograph=False
    )
    return episodes


def to_python(value):
    if isinstance(value, dict):
        return {key: to_python(item) for key, item in value.items()}
    if isinstance(value, tf.data.Dataset):
        return [to_python(item) for item in value]
    return value.to_list() if isinstance(value, tf.RaggedTensor) else value.numpy()


def read_json(path):
    return json.loads(Path(path).read_text())


def edit_json(path, change):
    content = read_json(path)
    change(content)
    Path(path).write_text(json.dumps(content))


def folder_bytes(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob(pattern)) if path.is_file()}


def photo(height, width, seed=0, channels=3):
    """Part of a real photograph; no two seeds give the same frame."""
    random, picture = np.random.default_rng(seed), _photograph()
    top, left = random.integers(picture.shape[0] - height), random.integers(picture.shape[1] - width)
    return np.ascontiguousarray(picture[top : top + height, left : left + width, :channels])


@functools.cache
def _photograph():
    import skimage.data

    return np.tile(skimage.data.astronaut(), (2, 2, 2))


def rlds_features(observation, step=None, **top_level):
    steps = {
        "observation": observation,
        "action": F.Tensor(shape=(3,), dtype=np.float32),
        "is_first": np.bool_,
        "is_last": np.bool_,
        "is_terminal": np.bool_,
        **(step or {}),
    }
    return F.FeaturesDict({"steps": F.Dataset(steps), "id": np.int64, "success": np.bool_, **top_level})


def rlds_episode(number, observations, step=None, **top_level):
    """Fits `rlds_features`. Step t's action is (number, t, 1), and every third episode fails."""
    last = len(observations) - 1
    steps = [
        {
            "observation": observation,
            "action": np.array([number, t, 1], np.float32),
            "is_first": t == 0,
            "is_last": t == last,
            "is_terminal": t == last,
            **(step(t) if step else {}),
        }
        for t, observation in enumerate(observations)
    ]
    return {"steps": steps, "id": number, "success": number % 3 != 2, **top_level}


def write_robot(data_dir, episodes=12, steps=3, shards=3, val=0, **keywords):
    """A plain dataset `robot` with a PNG `image` and a JPEG `wrist_image`, both 72x96."""
    features = rlds_features(
        {
            "image": F.Image(shape=(72, 96, 3), encoding_format="png", doc="Main camera."),
            "wrist_image": F.Image(shape=(72, 96, 3), encoding_format="jpeg"),
            "state": F.Tensor(shape=(2,), dtype=np.float32),
        },
        {"language_instruction": F.Text()},
    )

    def episode(number):
        observations = [
            {
                "image": photo(72, 96, 2 * (number * steps + t)),
                "wrist_image": photo(72, 96, 2 * (number * steps + t) + 1),
                "state": np.array([t, -number], np.float32),
            }
            for t in range(steps)
        ]
        return rlds_episode(number, observations, lambda t: {"language_instruction": f"task {number % 4}"})

    splits = {"train": [episode(number) for number in range(episodes)]}
    if val:
        splits["val"] = [episode(episodes + number) for number in range(val)]
    return write_dataset(data_dir, features, splits, shards=shards, **keywords)


def command_line(command, *words, **flags):
    return [sys.executable, "-m", "rlds_dataset_mod", command, *map(str, words)] + [
        f"--{name}={value}" for name, value in flags.items()
    ]


def run_command(command, *words, **flags):
    """Runs `rlds-mod` in a process of its own."""
    return subprocess.run(command_line(command, *words, **flags), capture_output=True, text=True, timeout=300)


def psnr(first, second):
    error = np.mean((np.asarray(first, np.float64) - np.asarray(second, np.float64)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-12))


def lanczos(image, size):
    """The lossless reference for a resized colour image."""
    return np.clip(np.round(tf.image.resize(image, size, "lanczos3", antialias=True)), 0, 255).astype(
        np.uint8
    )

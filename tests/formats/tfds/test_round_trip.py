"""Random feature trees, written by stock TFDS."""

import numpy as np
import pytest

from rlds_dataset_mod.mods import EpisodeMod
from tests.support import F, read_episodes, read_examples, read_json, read_records, write_dataset

pytestmark = pytest.mark.compat
DTYPES = [np.bool_, np.uint8, np.int8, np.int32, np.int64, np.uint16, np.float16, np.float32, np.float64]


def random_array(random, shape, dtype):
    shape = [random.integers(1, 4) if side is None else side for side in shape]
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(
        random.normal(size=shape) > 0 if dtype is np.bool_ else random.normal(size=shape), dtype
    )


def random_feature(random, depth, levels):
    """A feature, and a function that makes a value for it."""
    kind = random.choice(
        ["dict", "sequence", "tensor", "packed", "image", "text", "label"][2 * (depth == 0) :]
    )
    if kind == "dict":
        return random_dict(random, depth - 1, levels)
    if kind == "sequence":
        feature, make = random_feature(random, depth - 1, levels + 1)
        return F.Sequence(feature), lambda: _columns([make() for _ in range(random.integers(1, 3))])
    if kind == "text":
        return F.Text(), lambda: [b"", "é".encode(), b"a\0b"][random.integers(3)]
    if kind == "label":
        return F.ClassLabel(names=["a", "b", "c"]), lambda: random.integers(3)
    dtype, shape = (
        DTYPES[random.integers(len(DTYPES))],
        tuple(random.integers(1, 4, random.integers(3)).tolist()),
    )
    if kind == "image":
        dtype, channels = [(np.uint8, 3), (np.uint8, 4), (np.uint16, 1), (np.float32, 1)][random.integers(4)]
        shape = (5, 4, channels)
        return F.Image(shape=shape, dtype=dtype), lambda: random_array(random, shape, dtype)
    encoding = str(random.choice(["bytes", "zlib"])) if kind == "packed" else "none"
    if kind == "packed" and not levels:
        shape = tuple(None if random.random() < 0.5 else side for side in shape)
    return F.Tensor(shape=shape, dtype=dtype, encoding=encoding), lambda: random_array(random, shape, dtype)


def _columns(rows):
    return (
        {key: _columns([row[key] for row in rows]) for key in rows[0]} if isinstance(rows[0], dict) else rows
    )


def random_dict(random, depth, levels):
    children = {
        f"{random.choice(['k', 'a/b', 'x y'])}{n}": random_feature(random, depth, levels) for n in range(3)
    }
    return (
        F.FeaturesDict({name: feature for name, (feature, _) in children.items()}),
        lambda: {name: make() for name, (_, make) in children.items()},
    )


class Rewrite(EpisodeMod):
    def edit(self, episode):
        for key in episode:
            episode[key] = episode[key]


class Identity:
    mod_features = mod_dataset = staticmethod(lambda value: value)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_tree_goes_through_unchanged(tmp_path, modify, seed):
    random = np.random.default_rng(seed)
    (step, make_step), (metadata, make_metadata) = random_dict(random, 2, 0), random_dict(random, 1, 0)
    episodes = [
        {"steps": [make_step() for _ in range(length)], "metadata": make_metadata()} for length in (2, 0, 3)
    ]
    source = write_dataset(
        tmp_path, {"steps": F.Dataset(step), "metadata": metadata}, {"train": episodes}, shards=2
    )

    copied = modify(source, "filter_length(0)")
    assert read_records(copied) == read_records(source)
    assert read_json(copied / "features.json") == read_json(source / "features.json")
    assert read_examples(modify(source, [Identity])) == read_examples(source)
    np.testing.assert_equal(read_episodes(modify(source, [Rewrite])), read_episodes(source))


def test_features_that_mods_cannot_read_pass_through(tmp_path, modify):
    features = {"box": F.BBoxFeature(), "audio": F.Audio(), "words": F.Translation(languages=["de", "en"])}
    example = {"box": F.BBox(0.1, 0.2, 0.3, 0.4), "audio": np.arange(9), "words": {"de": "ja", "en": "yes"}}
    source = write_dataset(tmp_path, features, {"train": [example]})
    (result,) = read_episodes(modify(source, "add_episode_id, rename_feature('words', 'text')"))
    assert result.pop("episode_id") == 0
    result["words"] = result.pop("text")
    np.testing.assert_equal([result], read_episodes(source))

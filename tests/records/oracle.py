"""TensorFlow as the writer and reader that ours are compared with."""

import itertools

import numpy as np
import tensorflow as tf


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def read(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


def feature(values):
    """An array's dtype gives the kind, a list is bytes, and None has no kind."""
    if values is None:
        return {}
    if isinstance(values, list):
        return {"bytes_list": {"value": values}}
    return {"float_list" if values.dtype.kind == "f" else "int64_list": {"value": values.tolist()}}


def example(**features):
    messages = {key: tf.train.Feature(**feature(values)) for key, values in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=messages)).SerializeToString()


def plain(value):
    """Our values, or a Feature message, in a form that `==` can compare."""
    if isinstance(value, tf.train.Feature):
        kind = value.WhichOneof("kind")
        values = list(getattr(value, kind).value) if kind else []
        if kind in ("float_list", "int64_list"):
            return plain(np.array(values, np.float32 if kind == "float_list" else np.int64))
        return values[0] if len(values) == 1 else values
    if isinstance(value, np.ndarray):
        return value.dtype.name, repr(value.tolist())
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    return value if isinstance(value, bytes) else [plain(item) for item in value]


def parse(record):
    return plain(tf.train.Example.FromString(record).features.feature)


def parse_sequence(record):
    message = tf.train.SequenceExample.FromString(record)
    lists = {key: steps.feature for key, steps in message.feature_lists.feature_list.items()}
    return plain([message.context.feature, lists])


def read_examples(path, compression=""):
    return [parse(record) for record in read(path, compression)]


def index_text(records):
    lengths = [len(record) + 16 for record in records]
    offsets = itertools.accumulate(lengths, initial=0)
    return "".join(f"{offset} {length}\n" for offset, length in zip(offsets, lengths, strict=False))


def write_ids(path, ids, compression=""):
    """Examples of uneven size that hold an `id`. Returns the file and its index."""
    records = [example(id=np.array([number]), padding=[b"x" * (number % 7)]) for number in ids]
    index = path.with_suffix(".tfindex")
    index.write_text(index_text(records))
    return write(path, records, compression), index


def ids(examples):
    return [int(example["id"][0]) for example in examples]


def random_features(rng):
    def values():
        count = rng.choice([0, 1, 1, 1, 3, 40, 200])
        return [
            None,
            [rng.bytes(rng.choice([0, 1, 18, 130, 20_000 // (count + 1)])) + b"\0" for _ in range(count)],
            rng.normal(size=count).astype(np.float32),
            rng.integers(-(2**63), 2**63, count) >> rng.integers(64),
            rng.integers(0, 300, count),
        ][rng.integers(5)]

    keys = ["a", "image/encoded", "", "\x12\n", "é", "k" * 18, "long" * 50]
    return {key: values() for key in keys if rng.random() < 0.6}

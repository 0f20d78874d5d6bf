"""The other names of the `tfrecord` package, called with its keywords and held against TensorFlow.

The package itself cannot be imported beside TensorFlow, since both register the same protobuf messages.
"""

import numpy as np
import pytest

from rlds_dataset_mod.records import TFRecordWriter, example_loader, sequence_loader, tfrecord_iterator
from tests.records import oracle

CONTEXT = {"name": (b"cat", "byte"), "id": (-7, "int")}
STEPS = {"tokens": ([[1, 300], [3]], "int"), "words": ([b"a", b"b"], "byte")}
PARSED_CONTEXT = oracle.plain({"name": b"cat", "id": np.array([-7])})
PARSED_STEPS = oracle.plain({"tokens": [np.array([1, 300]), np.array([3])], "words": [b"a", b"b"]})


@pytest.fixture
def sequence():
    return TFRecordWriter.serialize_tf_sequence_example(context_datum=CONTEXT, features_datum=STEPS)


def test_serializers(sequence):
    assert oracle.parse(TFRecordWriter.serialize_tf_example(datum=CONTEXT)) == PARSED_CONTEXT
    assert oracle.parse_sequence(sequence) == [PARSED_CONTEXT, PARSED_STEPS]


def test_iterator(tmp_path):
    path, index = oracle.write_ids(tmp_path / "file", range(5), "GZIP")
    kept = list(tfrecord_iterator(data_path=path, index_path=None, shard=None, compression_type="gzip"))
    assert [record.tobytes() for record in kept] == oracle.read(path, "GZIP")
    shares = [bytes(record) for share in (0, 1) for record in tfrecord_iterator(path, index, (share, 2))]
    assert sorted(shares) == sorted(map(bytes, kept))


def test_example_loader(tmp_path):
    path, index = oracle.write_ids(tmp_path / "file", range(4))
    assert oracle.plain(example_loader(path, None)) == oracle.read_examples(path)
    assert oracle.ids(example_loader(path, index, {"id": "int"}, (1, 2), None)) == [2, 3]


def test_sequence_loader(tmp_path, sequence):
    path = oracle.write(tmp_path / "file", [sequence])
    assert oracle.plain(sequence_loader(path, None)) == [[PARSED_CONTEXT, PARSED_STEPS]]
    chosen = sequence_loader(path, None, context_description=["name"], features_description={"words": "byte"})
    assert list(chosen) == [({"name": b"cat"}, {"words": [b"a", b"b"]})]

"""The lesser names of the `tfrecord` package, called as its users call them and held against it."""

import numpy as np
import pytest

from rlds_dataset_mod import records
from tests.records import oracle

theirs = pytest.importorskip("tfrecord")

CONTEXT = {"name": (b"cat", "byte"), "id": (-7, "int"), "point": ([0.5, 2.0], "float")}
STEPS = {"tokens": ([[1, 300], [3]], "int"), "words": ([b"a", b"b"], "byte")}


@pytest.fixture
def path(tmp_path):
    writer = theirs.TFRecordWriter(str(tmp_path / "file"))
    for number in range(5):
        writer.write({**CONTEXT, "id": (number, "int")}, STEPS)
    writer.close()
    return str(tmp_path / "file")


def test_iterator(path):
    kept = list(records.tfrecord_iterator(data_path=path, index_path=None, shard=None, compression_type=None))
    assert [record.tobytes() for record in kept] == [bytes(r) for r in theirs.tfrecord_iterator(path)]
    shares = [bytes(r) for share in (0, 1) for r in records.tfrecord_iterator(path, shard=(share, 2))]
    assert sorted(shares) == sorted(oracle.read(path))


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("example_loader", {}),
        ("example_loader", {"description": {"id": "int"}}),
        ("sequence_loader", {}),
        ("sequence_loader", {"context_description": ["id"], "features_description": {"tokens": "int"}}),
    ],
)
def test_loaders(path, name, keywords):
    ours, expected = (list(getattr(package, name)(path, None, **keywords)) for package in (records, theirs))
    assert len(ours) == 5
    np.testing.assert_equal(ours, expected)


def test_serializers():
    ours, expected = records.TFRecordWriter, theirs.TFRecordWriter
    assert oracle.parse(ours.serialize_tf_example(datum=CONTEXT)) == oracle.parse(
        expected.serialize_tf_example(CONTEXT)
    )
    assert oracle.parse_sequence(
        ours.serialize_tf_sequence_example(context_datum=CONTEXT, features_datum=STEPS)
    ) == oracle.parse_sequence(expected.serialize_tf_sequence_example(CONTEXT, STEPS))

import numpy as np
import pytest

from rlds_dataset_mod.records import TFRecordWriter
from tests.records import oracle

pytestmark = pytest.mark.compat


def test_tensorflow_reads_what_is_written(tmp_path):
    cases = [
        (b"a\0", "byte", [b"a\0"]),
        (["é", bytearray(b"\0")], "byte", ["é".encode(), b"\0"]),
        ([], "byte", []),
        (-(2**63), "int", np.array([-(2**63)])),
        ([], "int", np.array([], int)),
        (np.arange(4, dtype=np.uint64).reshape(2, 2).T, "int", np.array([0, 2, 1, 3])),
        (np.int8([-1, 5]), "int", np.array([-1, 5])),
        (True, "int", np.array([1])),
        ((1, 0.1, np.inf), "float", np.float32([1, 0.1, np.inf])),
    ]
    with TFRecordWriter(tmp_path / "file") as writer:
        for value, type_name, _ in cases:
            writer.write({"key": (value, type_name)})
    assert oracle.read_examples(tmp_path / "file") == [oracle.parse(oracle.example(key=c[2])) for c in cases]


def test_sequences(tmp_path):
    writer = TFRecordWriter(tmp_path / "file")
    writer.write({"name": (b"x", "byte")}, {"tokens": ([[1, 2], [], 3], "int"), "none": ([], "float")})
    writer.close()
    writer.close()
    tokens = [("int64", "[1, 2]"), ("int64", "[]"), ("int64", "[3]")]
    (record,) = oracle.read(tmp_path / "file")
    assert oracle.parse_sequence(record) == [{"name": b"x"}, {"tokens": tokens, "none": []}]


@pytest.mark.parametrize(
    "pair",
    [(1.5, "int"), (2**63, "int"), ("1", "float"), (None, "float"), (3, "byte"), ([[1], [1, 2]], "int"), 3],
)
def test_a_value_that_does_not_fit_is_refused_and_the_file_stays_sound(tmp_path, pair):
    with TFRecordWriter(tmp_path / "file") as writer:
        with pytest.raises(TypeError, match="'key'"):
            writer.write({"key": pair})
        writer.write({"key": (b"x", "byte")})
    assert oracle.read_examples(tmp_path / "file") == [{"key": b"x"}]


def test_a_failed_block_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), TFRecordWriter(tmp_path / "file") as writer:
        writer.write({"key": (1, "int")})
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_forgotten_writer_says_where_its_records_are(tmp_path):
    with pytest.warns(UserWarning, match="never closed") as warnings:
        TFRecordWriter(tmp_path / "file").write({"key": (b"x", "byte")})
    (left,) = tmp_path.iterdir()
    assert left.name != "file" and left.name in str(warnings[0].message)
    assert oracle.read_examples(left) == [{"key": b"x"}]

import io

import numpy as np
import pytest
import tensorflow as tf

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records.files import RecordFile
from rlds_dataset_mod.records.framing import RecordReader, write_record
from rlds_dataset_mod.records.sharding import ReaderShare
from tests.records import oracle

pytestmark = pytest.mark.compat

RECORDS = [np.random.default_rng(size).bytes(size) for size in (5, 0, 1, 300, 300, 17)]
ENDS = np.cumsum([len(record) + 16 for record in RECORDS])


@pytest.fixture
def data(tmp_path):
    return oracle.write(tmp_path / "sound", RECORDS).read_bytes()


def reader_of(data):
    return RecordReader(io.BytesIO(data), "name", size=len(data))


def until_error(records, error_type):
    found = []
    try:
        for record in records:
            found.append(record)
    except error_type as error:
        return found, str(error)
    return found, None


def test_writes_the_bytes_that_tensorflow_writes(data):
    sink = io.BytesIO()
    for record in RECORDS:
        crc = write_record(sink, [record[:3], memoryview(record)[3:]])
        assert sink.getvalue()[-4:] == crc.to_bytes(4, "little")
    assert sink.getvalue() == data


def test_reads_and_skips(data):
    assert list(reader_of(data)) == RECORDS
    reader = reader_of(data)
    assert [reader.offset for _ in iter(reader.skip, False)] == ENDS.tolist()


@pytest.mark.parametrize("knows_size", [True, False])
def test_every_truncation_keeps_the_whole_records_and_names_the_next(data, knows_size):
    for size in range(1, len(data)):
        reader = RecordReader(io.BytesIO(data[:size]), "name", size=size if knows_size else None)
        found, error = until_error(reader, DataError)
        assert found == RECORDS[: (size >= ENDS).sum()]
        if size in ENDS:
            assert error is None
        else:
            assert f"name: record {len(found)} " in error and "truncated" in error


def test_flipped_bits_stop_where_tensorflow_stops_and_recovery_loses_one_record(data, tmp_path):
    rng = np.random.default_rng(0)
    for position in rng.choice(len(data), 60, replace=False):
        damaged = bytearray(data)
        damaged[position] ^= 1 << rng.integers(8)
        (tmp_path / "damaged").write_bytes(damaged)
        records = tf.data.TFRecordDataset(str(tmp_path / "damaged")).as_numpy_iterator()
        expected, _ = until_error(records, tf.errors.DataLossError)
        reader = reader_of(bytes(damaged))
        found, error = until_error(reader, DataError)
        assert found == expected and "CRC" in error
        reader.recover()
        assert list(reader) == RECORDS[len(found) + 1 :]


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_damaged_compressed_files_never_give_wrong_or_fewer_records_in_silence(tmp_path, compression):
    path = oracle.write(tmp_path / "file", RECORDS, compression)
    data, rng = path.read_bytes(), np.random.default_rng(1)
    for position in [*rng.integers(1, len(data), 60), *range(len(data) - 9, len(data))]:
        flipped = bytearray(data)
        flipped[position] ^= 1 << rng.integers(8)
        for damaged in (data[:position], flipped):
            path.write_bytes(damaged)
            found, error = until_error((r[2] for r in RecordFile(path).read(ReaderShare())), DataError)
            assert found == RECORDS[: len(found)]
            assert str(path) in error if error else found == RECORDS and damaged is flipped


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78, 0x0178])
def test_a_length_that_looks_like_a_compression_header(tmp_path, length):
    path = oracle.write(tmp_path / "file", [bytes(length)])
    assert [record[2] for record in RecordFile(path).read(ReaderShare())] == [bytes(length)]


def test_gzip_members_end_to_end_and_padding(tmp_path):
    path = oracle.write(tmp_path / "file", RECORDS, "GZIP")
    path.write_bytes(path.read_bytes() * 2 + bytes(100_000))
    assert [record[2] for record in RecordFile(path).read(ReaderShare())] == RECORDS * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1", "Git LFS"), (b"<!DOCTYPE html><p>404", "error page")],
)
def test_failed_downloads_are_named(content, cause):
    with pytest.raises(DataError, match=cause):
        reader_of(content).read()

import os

import numpy as np
import pytest

from rlds_dataset_mod.record_tools import lmdb_export
from tests import support
from tests.record_tools.folders import put, rlds_mod, run_script
from tests.records import oracle

lmdb = pytest.importorskip("lmdb")


def stored(path):
    """Opened as NVAE opens it."""
    with (
        lmdb.open(str(path), readonly=True, max_readers=1, lock=False) as database,
        database.begin() as reader,
    ):
        return [reader.get(str(number).encode()) for number in range(database.stat()["entries"])]


def put_shards(folder, numbers, count):
    folder.mkdir()
    for number in numbers:
        records = [oracle.example(data=[b"%d.%d\0" % (number, n)], shape=np.array([3])) for n in range(4)]
        oracle.write(folder / f"{folder.name}-r05-s-{number:04}-of-{count:04}.tfrecords", records)


def run_nvae(folder):
    flags = ["--dataset=imagenet-oord_32", "--tfr_path", folder, "--lmdb_path", folder / "out"]
    return run_script("convert_tfrecord_to_lmdb.py", *flags, "--split=validation")


@pytest.mark.parametrize("numbers", [range(3), range(1, 4)])
def test_the_nvae_script(tmp_path, numbers):
    put_shards(tmp_path / "validation", numbers, 3)
    assert run_nvae(tmp_path).returncode == 0
    assert stored(tmp_path / "out/validation.lmdb") == [
        b"%d.%d\0" % (s, n) for s in numbers for n in range(4)
    ]


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [([0, 2], "validation-r05-s-0001-of-0003"), ([], "no files named"), (range(4), "more than 3")],
)
def test_gaps_among_the_shards(tmp_path, numbers, cause):
    put_shards(tmp_path / "validation", numbers, 3)
    result = run_nvae(tmp_path)
    assert result.returncode == 1 and cause in result.stderr and not (tmp_path / "out").exists()


def test_the_map_grows_across_batches_and_files_keep_their_natural_order(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_export, "_FIRST_MAP_BYTES", 1 << 16)
    monkeypatch.setattr(lmdb_export, "_BATCH_ENTRIES", 7)
    records = [np.random.default_rng(size).bytes(size) for size in range(0, 300_000, 10_000)]
    oracle.write(tmp_path / "2.tfrecord", records[:11], "ZLIB")
    oracle.write(tmp_path / "10.tfrecord", records[11:])
    assert rlds_mod("to-lmdb", tmp_path, "--out", tmp_path / "db") == 0
    assert stored(tmp_path / "db") == records


def test_a_tfds_dataset(robot, tmp_path):
    assert rlds_mod("to-lmdb", robot.parent, "--out", tmp_path / "db") == 0
    assert stored(tmp_path / "db") == support.read_records(robot)
    key = "steps/observation/image"
    assert (
        rlds_mod("to-lmdb", robot, "--split=val", "--key", key, "--overwrite", "--out", tmp_path / "db") == 0
    )
    examples = support.read_examples(robot, "val")
    assert stored(tmp_path / "db") == [
        value for example in examples for value in example[key].bytes_list.value
    ]


def test_files_that_other_people_wrote(shared_data, tmp_path):
    paths = sorted((shared_data / "tfrecord/dareblopy").iterdir())
    assert rlds_mod("to-lmdb", *paths, "--key=data", "--out", tmp_path / "db") == 0
    files = [oracle.read_examples(path, "ZLIB" if "gzip" in path.name else "") for path in paths]
    assert stored(tmp_path / "db") == [example["data"] for file in files for example in file]


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"steps/observation/data": [b""]}, "Did you mean steps/observation/data"),
        ({"data": np.array([1])}, "of type 'int'"),
        ({"data": []}, "no value"),
    ],
)
def test_a_bad_record_is_named_and_the_old_database_stays(tmp_path, capsys, features, cause):
    path, flags = tmp_path / "a.tfrecord", ["--key=data", "--out", tmp_path / "db"]
    assert rlds_mod("to-lmdb", oracle.write(path, [oracle.example(data=[b"old"])]), *flags) == 0
    oracle.write(path, [oracle.example(data=[b"new"]), oracle.example(**features)])
    assert rlds_mod("to-lmdb", path, *flags) == 1 and "--overwrite" in capsys.readouterr().err
    assert rlds_mod("to-lmdb", path, *flags, "--overwrite") == 1
    message = capsys.readouterr().err
    assert "a.tfrecord: record 1" in message and cause in message
    assert stored(tmp_path / "db") == [b"old"] and sorted(os.listdir(tmp_path)) == ["a.tfrecord", "db"]


def test_other_folders_are_never_replaced_and_no_records_is_an_error(tmp_path, capsys):
    path = put(tmp_path / "a.tfrecord", b"")
    assert rlds_mod("to-lmdb", path, "--overwrite", "--out", tmp_path) == 1
    assert "not an LMDB folder" in capsys.readouterr().err
    assert rlds_mod("to-lmdb", path, "--out", tmp_path / "db") == 1
    assert "nothing to export" in capsys.readouterr().err and os.listdir(tmp_path) == ["a.tfrecord"]

import codecs
import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records import multi_tfrecord_loader, tfrecord_loader
from tests.records import oracle
from tests.records.oracle import ids, write_ids

pytestmark = pytest.mark.compat


def test_files_that_other_people_wrote(shared_data):
    paths = sorted((shared_data / "tfrecord").rglob("*tfrecord*"))
    paths = [path for path in paths if path.is_file()]
    assert len(paths) == 15
    for path in paths:
        compression = "GZIP" if path.suffix == ".gz" else "ZLIB" if "gzip" in path.name else ""
        is_sequence = "sequence" in str(path.relative_to(shared_data))
        expected = map(oracle.parse_sequence if is_sequence else oracle.parse, oracle.read(path, compression))
        found = tfrecord_loader(path, sequence_description=[] if is_sequence else None)
        assert oracle.plain(found) == list(expected), path


@pytest.fixture
def mixed(tmp_path):
    record = oracle.example(
        one=[b"a\0"], many=[b"a\0", b""], ints=np.array([1, -1]), floats=np.float32([0.5]), nothing=None
    )
    return oracle.write(tmp_path / "mixed", [record] * 2)


def test_values(mixed):
    first, second = tfrecord_loader(mixed)
    assert (first["one"], first["many"], first["nothing"]) == (b"a\0", [b"a\0", b""], [])
    for key, dtype, values in (("ints", np.int64, [1, -1]), ("floats", np.float32, [0.5])):
        assert first[key].dtype == dtype and first[key].flags.aligned
        first[key][:] = 7
        assert second[key].tolist() == values


def test_descriptions(mixed):
    assert next(tfrecord_loader(mixed, None, ["one"])) == {"one": b"a\0"}
    assert len(next(tfrecord_loader(mixed, None, []))) == 5
    for name, expected in (("int", ("int64", "[]")), ("float", ("float32", "[]")), ("byte", [])):
        assert oracle.plain(next(tfrecord_loader(mixed, None, {"nothing": name}))) == {"nothing": expected}
    with pytest.raises(KeyError, match=r"mixed: record 0: there is no feature 'int'.*Did you mean ints"):
        next(tfrecord_loader(mixed, None, ["int"]))
    with pytest.raises(TypeError, match="mixed: record 0: 'ints' is of type 'int', not 'float'"):
        next(tfrecord_loader(mixed, None, {"ints": "float"}))
    with pytest.raises(ValueError, match="not 'bytes'"):
        tfrecord_loader(mixed, None, {"one": "bytes"})


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("count", [0, 1, 2, 23])
def test_shards_hold_each_record_once(tmp_path, compression, count):
    path, index = write_ids(tmp_path / "a.tfrecord", range(count), compression)
    for index_path in (None, index):
        assert ids(tfrecord_loader(path, index_path, compression_type="gzip")) == list(range(count))
        shares = [ids(tfrecord_loader(path, index_path, shard=(number, 4))) for number in range(4)]
        assert sorted(number for share in shares for number in share) == list(range(count))
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_records_before_damage_are_delivered(tmp_path):
    path, _ = write_ids(tmp_path / "a.tfrecord", range(5))
    path.write_bytes(path.read_bytes()[:-1])
    records = tfrecord_loader(path)
    assert ids(islice(records, 4)) == [0, 1, 2, 3]
    with pytest.raises(DataError, match=r"a.tfrecord: record 4 .* truncated"):
        next(records)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" ", "\t").replace("\n", "\r").strip().encode(),
        lambda text: b"\n" + text.replace("\n", " \n\n").encode(),
    ],
)
def test_indexes_as_editors_save_them(tmp_path, save):
    path, index = write_ids(tmp_path / "a.tfrecord", range(4))
    index.write_bytes(save(index.read_text()))
    assert ids(tfrecord_loader(path, index, shard=(1, 2))) == [2, 3]


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_wrong_indexes_are_refused(tmp_path, compression):
    path, index = write_ids(tmp_path / "a.tfrecord", range(4), compression)
    lines = index.read_text().splitlines(keepends=True)
    one_record = f"0 {sum(map(int, lines[-1].split()))}"
    for text in ("", "".join(lines[:-1]), "".join(lines[1:]), "0\n", "a b\n", "0 1 2\n", one_record):
        index.write_text(text)
        with pytest.raises(DataError, match=re.escape(str(index)) + ".*rlds-mod index"):
            list(tfrecord_loader(path, index))


@pytest.fixture
def pattern(tmp_path):
    for name, numbers in {"small": [0], "large": range(1, 30), "empty": []}.items():
        write_ids(tmp_path / f"{name}.tfrecord", numbers)
    return str(tmp_path / "{}.tfrecord")


def test_mixing_keeps_the_weights_even_where_a_shard_has_none_of_a_file(pattern):
    weights = {"small": 3, "large": 1, "empty": 5, "absent": 0}
    for number in range(2):
        drawn = Counter(
            ids(islice(multi_tfrecord_loader(pattern, None, weights, shard=(number, 2), seed=1), 2000))
        )
        assert drawn[0] / 2000 == pytest.approx(0.75, abs=0.04)


def test_finite_and_empty_mixes_end(pattern):
    weights = {"small": 1, "large": 1e-9, "empty": 1}
    assert sorted(ids(multi_tfrecord_loader(pattern, None, weights, infinite=False))) == list(range(30))
    assert list(multi_tfrecord_loader(pattern, None, {"empty": 1})) == []


def test_wrong_arguments_fail_before_reading(pattern):
    for weights in ({}, {"small": 0}, {"small": -1, "large": 2}, {"small": float("nan")}):
        with pytest.raises(ValueError, match="weights"):
            multi_tfrecord_loader(pattern, None, weights)
    with pytest.raises(ValueError, match="needs a"):
        multi_tfrecord_loader(pattern.format("small"), None, {"small": 1, "large": 1})
    with pytest.raises(ValueError, match="no shard"):
        tfrecord_loader(pattern.format("small"), shard=(2, 2))
    with pytest.raises(ValueError, match="compression_type"):
        tfrecord_loader(pattern.format("small"), compression_type="zstd")
    with pytest.raises(FileNotFoundError):
        tfrecord_loader(pattern.format("absent"))

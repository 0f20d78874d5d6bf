import os

import pytest

from tests.record_tools.folders import put, rlds_mod
from tests.records import oracle

RECORDS = [b"", b"a", bytes(70_000)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_folder_twice(tmp_path, workers):
    files = {"a.tfrecord": "", "b.tfrecord-00000-of-00001": "ZLIB", "part-0.gz": "GZIP", "part-1": ""}
    for name, compression in files.items():
        oracle.write(tmp_path / name, RECORDS, compression)
    put(tmp_path / "empty.tfrecord", b"")
    for name in ("_SUCCESS", "._a.tfrecord", "a.tfrecord.md5"):
        put(tmp_path / name)
    for _ in range(2):
        assert rlds_mod("index", tmp_path, f"--n_workers={workers}") == 0
    expected = {f"{name.removesuffix('.tfrecord')}.tfindex": oracle.index_text(RECORDS) for name in files}
    assert {p.name: p.read_text() for p in tmp_path.glob("*.tfindex")} == {**expected, "empty.tfindex": ""}


def test_a_truncated_file_keeps_its_old_index(tmp_path, capsys):
    path = oracle.write(tmp_path / "a.tfrecord", RECORDS)
    assert rlds_mod("index", path, "--out", tmp_path / "a.idx") == 0
    os.truncate(path, 100)
    assert rlds_mod("index", path, "--out", tmp_path / "a.idx") == 1
    assert "a.tfrecord: record 2 at offset 33" in capsys.readouterr().err
    assert (tmp_path / "a.idx").read_text() == oracle.index_text(RECORDS) and len(os.listdir(tmp_path)) == 2


def test_it_never_writes_over_data(tmp_path, capsys):
    path = oracle.write(tmp_path / "a.tfrecord", RECORDS)
    assert rlds_mod("index", path, "--out", path) == 1
    assert "is not an index" in capsys.readouterr().err and oracle.read(path) == RECORDS

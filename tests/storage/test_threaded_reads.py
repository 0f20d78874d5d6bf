import os

import numpy as np
import pytest

from rlds_dataset_mod.storage import threaded_reads
from rlds_dataset_mod.storage.threaded_reads import ThreadedReader

CONTENT = np.random.default_rng(0).bytes(1000)


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.setattr(threaded_reads, "_PIECE_BYTES", 64)
    (tmp_path / "file").write_bytes(CONTENT)
    with ThreadedReader(str(tmp_path / "file"), lambda: 3) as stream:
        yield stream


def test_small_and_large_reads_follow_each_other_to_the_end(stream):
    position = 0
    for size in (12, 128, 4, 300, 0, 255, 400, 400):
        assert stream.read(size) == CONTENT[position : position + size]
        position += size


def test_a_disk_that_gives_less_than_was_asked_for_leaves_no_gap(stream, monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, buffers, offset: preadv(file, [buffers[0][:50]], offset))
    assert stream.read(500) == CONTENT[:500]


def test_an_error_of_the_disk_is_raised_as_itself(stream, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(OSError, match="Input/output"):
        stream.read(500)

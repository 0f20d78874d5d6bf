import io
import random
import threading

import pytest

from rlds_dataset_mod.storage import read_ahead
from rlds_dataset_mod.storage.read_ahead import ReadAhead
from tests.storage.buckets import wait_until

DATA = random.Random(0).randbytes(10_000)


@pytest.fixture(autouse=True)
def _tiny_blocks(monkeypatch):
    sizes = {"FIRST_BLOCK_BYTES": 25, "BLOCK_BYTES": 100, "WINDOW_BYTES": 400, "MAX_WINDOW_BYTES": 2000}
    for name, size in sizes.items():
        monkeypatch.setattr(read_ahead, name, size)


class Server:
    def __init__(self):
        self.offsets = []

    def __call__(self, start, end):
        self.offsets += range(start, end)
        return DATA[start:end]


@pytest.mark.parametrize("seed", range(10))
def test_behaves_as_a_file(seed):
    dice, file = random.Random(seed), io.BytesIO(DATA)
    with ReadAhead(Server(), len(DATA), dice.randrange(12_000)) as stream:
        for _ in range(60):
            if dice.random() < 0.4:
                position = max(file.tell() + dice.choice([-3000, -7, 0, 150, 2000]), 0)
                assert stream.seek(position) == file.seek(position)
            size = dice.choice([0, 1, 12, 100, 777])
            assert stream.read(size) == file.read(size)
            assert stream.tell() == file.tell()


def test_fetches_its_range_once_and_past_it_only_what_is_read():
    server = Server()
    with ReadAhead(server, len(DATA), 5000) as stream:
        stream.seek(1234)
        while stream.tell() < 5000:
            stream.read(7)
        assert sorted(server.offsets) == list(range(1234, stream.tell()))


@pytest.mark.parametrize(("read", "window"), [(1, 400), (1500, 1500), (5000, 2000)])
def test_runs_ahead_by_the_largest_read_within_bounds(read, window):
    server, threads = Server(), set(threading.enumerate())
    with ReadAhead(server, len(DATA), len(DATA)) as stream:
        stream.read(read)
        wait_until(lambda: set(threading.enumerate()) <= threads)
        assert abs(len(server.offsets) - (read + window)) <= 100


def test_failure_reaches_only_the_read_that_needs_the_block():
    def fetch(start, end):
        if start >= 175:
            raise OSError("unreachable")
        return DATA[start:end]

    with ReadAhead(fetch, len(DATA), len(DATA)) as stream:
        assert stream.read(175) == DATA[:175]
        with pytest.raises(OSError, match="unreachable"):
            stream.read(1)

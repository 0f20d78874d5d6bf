import threading

import numpy as np
import pytest

from rlds_dataset_mod import DataError
from rlds_dataset_mod.episodes import cell_map
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.mods import ValueMod
from tests.support import F, photo, read_episodes, read_examples, read_records, write_dataset, write_robot

CELLS = [Cell(np.array(step), Leaf(("key",)), step) for step in range(40)]


@pytest.fixture
def threads(monkeypatch):
    """The number of available threads, which a test may change."""
    count = [3]
    monkeypatch.setattr(cell_map, "available_threads", lambda: count[0])
    monkeypatch.setattr(cell_map, "_MIN_SECONDS_A_CELL", 0)
    return count


def test_threads_join_in_when_they_become_available(threads):
    threads[0] = 1
    meetings = {20: threading.Barrier(2, timeout=60), 34: threading.Barrier(3, timeout=60)}
    meetings |= {21: meetings[20], 35: meetings[34], 36: meetings[34]}
    started = []

    def work(cell):
        started.append(cell.step)
        if cell.step in meetings:
            meetings[cell.step].wait()
        return cell.step, threading.current_thread()

    for position, (step, thread) in enumerate(cell_map.map_cells(work, CELLS)):
        assert step == position
        assert position > 10 or thread is threading.current_thread()
        assert len(started) <= position + 1 + 2 * threads[0]
        threads[0] = {10: 2, 22: 3}.get(position, threads[0])
    assert sorted(started) == list(range(40))


def test_the_first_error_is_raised_and_the_threads_end(threads):
    later_failed, before = threading.Event(), set(threading.enumerate())

    def work(cell):
        if cell.step == 5:
            assert later_failed.wait(60)
        elif cell.step == 6:
            later_failed.set()
        if cell.step >= 5:
            raise DataError(f"step {cell.step}")

    with pytest.raises(DataError, match="step 5"):
        list(cell_map.map_cells(work, CELLS))
    assert set(threading.enumerate()) <= before


@pytest.fixture(scope="module")
def long_episode(tmp_path_factory):
    return write_robot(tmp_path_factory.mktemp("long"), episodes=1, steps=24, shards=1)


@pytest.mark.parametrize("is_thread_safe", [False, True])
def test_a_users_hook_stays_on_one_thread_unless_it_says_otherwise(
    long_episode, modify, threads, is_thread_safe
):
    class Stamp(ValueMod):
        KEYS, THREAD_SAFE = "image", is_thread_safe

        def apply(self, value, leaf):
            return np.full_like(value, threading.current_thread().name.startswith("cells"))

    (episode,) = read_episodes(modify(long_episode, ["flip_images", Stamp]))
    assert any(step["observation"]["image"].any() for step in episode["steps"]) == is_thread_safe


def test_built_in_edits_run_once_for_each_different_frame(tmp_path, modify, monkeypatch):
    order = [0, 1, 0, 2, 1, 0]
    frames = [photo(64, 64, seed) for seed in range(3)]
    episodes = [{"images": [frames[n] for n in order]}, *({"images": [frame]} for frame in frames)]
    features = {"images": F.Sequence(F.Image(shape=(64, 64, 3), encoding_format="jpeg"))}
    source = write_dataset(tmp_path, features, {"train": episodes}, shards=1)
    steps, encode = [], Cell.encode
    monkeypatch.setattr(Cell, "encode", lambda cell, leaf: steps.append(cell) or encode(cell, leaf))

    def files(mods):
        return [list(example["images"].bytes_list.value) for example in read_examples(modify(source, mods))]

    repeated, *alone = files("resize_and_jpeg_encode(size=32),flip_images")
    assert repeated == [alone[n][0] for n in order] and len(steps) == 3 + 3

    class Noise(ValueMod):
        KEYS, THREAD_SAFE = "images", True

        def apply(self, value, leaf):
            return np.random.default_rng().permutation(value)

    assert len(set(files(["flip_images", Noise])[0])) == len(order)


def test_threads_change_no_byte(long_episode, modify, threads):
    mods = "flip_images,resize_and_jpeg_encode(size=48)"
    on_threads = read_records(modify(long_episode, mods))
    threads[0] = 1
    assert on_threads == read_records(modify(long_episode, mods))

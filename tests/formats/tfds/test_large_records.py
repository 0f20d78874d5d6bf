"""Planning looks into a large record without reading it, and a worker reads it on several threads."""

import mmap

import pytest
import tensorflow as tf

from rlds_dataset_mod import DataError
from rlds_dataset_mod.episodes import cell_map
from rlds_dataset_mod.formats.tfds import shards
from rlds_dataset_mod.storage import threaded_reads
from tests.support import F, photo, read_examples, read_records, shard_paths, write_dataset

RESIZE = "resize_and_jpeg_encode(size=70, upscale=False)"


@pytest.fixture
def reads(monkeypatch):
    """Makes every record a large one, and lists those that are read whole."""
    monkeypatch.setattr(shards, "_LARGE_RECORD_BYTES", 1)
    monkeypatch.setattr(threaded_reads, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(cell_map, "available_threads", lambda: 3)
    numbers, read = [], shards.RecordReader.read
    monkeypatch.setattr(shards.RecordReader, "read", lambda self: numbers.append(self.number) or read(self))
    return numbers


def write(folder, *sizes):
    episodes = [{"image": tf.io.encode_png(photo(*size)).numpy()} for size in sizes]
    return write_dataset(folder, {"image": F.Image(shape=(80, 80, 3))}, {"train": episodes}, shards=1)


def stored_sizes(folder):
    files = (example["image"].bytes_list.value[0] for example in read_examples(folder))
    return [tuple(tf.io.decode_image(file).shape[:2]) for file in files]


def test_each_is_read_once(tmp_path, modify, reads):
    assert stored_sizes(modify(write(tmp_path, (80, 80), (80, 80)), RESIZE)) == [(70, 70)] * 2
    assert reads == [0, 1]


def test_they_are_copied_unchanged(tmp_path, modify, reads):
    source = write(tmp_path, (80, 80), (80, 80))
    assert read_records(modify(source, None, output_name="robot")) == read_records(source)


@pytest.mark.parametrize("can_map", [True, False])
def test_a_wrong_declared_size_is_corrected(tmp_path, modify, reads, capsys, monkeypatch, can_map):
    def refuse(*_, **__):
        raise OSError(19, "No such device")

    source = write(tmp_path, (64, 66))
    if not can_map:
        monkeypatch.setattr(mmap, "mmap", refuse)
    assert stored_sizes(modify(source, RESIZE)) == [(64, 66)]
    assert "declared 80x80 but stored as 64x66" in capsys.readouterr().err


def test_a_size_that_damage_changed_corrects_nothing(tmp_path, modify, reads, capsys):
    source = write(tmp_path, (80, 80), (80, 80))
    (shard,) = shard_paths(source)
    shard.write_bytes(shard.read_bytes().replace(b"IHDR\0\0\0\x50", b"IHDR\0\0\0\x40", 1))
    with pytest.raises(DataError, match=r"record 0 .* does not match its CRC"):
        modify(source, RESIZE)
    assert stored_sizes(modify(source, RESIZE, on_error="skip")) == [(70, 70)]
    assert "stored as" not in capsys.readouterr().err

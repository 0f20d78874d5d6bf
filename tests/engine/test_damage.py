import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from fastcrc import crc32

from rlds_dataset_mod import DataError, RldsModError, modify_dataset
from tests.support import (
    F,
    edit_json,
    folder_bytes,
    ids,
    read_examples,
    read_json,
    read_records,
    run_command,
    shard_paths,
    write_dataset,
    write_records,
)

COPY = "filter_length(0)"


def offsets(folder):
    """Of the four records of the second train shard, and of its end."""
    return np.cumsum([0, *(len(record) + 16 for record in read_records(folder)[4:8])]).tolist()


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def replace_value(folder, key, value):
    """In step 1 of episode 5."""
    examples = [tf.train.Example.FromString(record) for record in read_records(folder)[4:8]]
    examples[1].features.feature[key].bytes_list.value[1] = value
    write_records(shard_paths(folder)[1], [example.SerializeToString() for example in examples])


def test_missing_shards_are_listed_or_passed_over(robot_copy, modify, tmp_path):
    missing = [shard_paths(robot_copy)[1], shard_paths(robot_copy, "val")[0]]
    for path in missing:
        path.unlink()
    result = run_command("modify", dataset=robot_copy, target_dir=tmp_path / "out", mods=COPY)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(path.name in result.stderr for path in missing) and "--allow_missing_shards" in result.stderr
    assert not (tmp_path / "out").exists()
    output = modify(robot_copy, "add_episode_id", allow_missing_shards=True)
    assert (
        [e["episode_id"].int64_list.value[0] for e in read_examples(output)]
        == ids(output)
        == [0, 1, 2, 3, 8, 9, 10, 11]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS pointer.*git lfs pull",
        ),
        (b"\n<!DOCTYPE html><html>403</html>", "HTML.*download it again"),
        (b"", "is empty; download it again"),
    ],
)
def test_what_a_failed_download_leaves_is_named(robot_copy, modify, content, message):
    shard_paths(robot_copy)[1].write_bytes(content)
    with pytest.raises(RldsModError, match=f"00001-of-00003 .*{message}"):
        modify(robot_copy, COPY)
    assert len(ids(modify(robot_copy, COPY, allow_missing_shards=True))) == 8


@pytest.mark.parametrize("seed", range(12))
def test_a_flipped_byte_or_a_cut_is_always_caught_and_only_its_episodes_are_skipped(robot_copy, modify, seed):
    random, shard, starts = np.random.default_rng(seed), shard_paths(robot_copy)[1], offsets(robot_copy)
    number = random.integers(4)
    # Framing is a tiny part of a file, so aim at it on purpose.
    within = [random.integers(1, 12), random.integers(12, 9000), starts[number + 1] - starts[number] - 1][
        seed % 3
    ]
    if seed % 2:
        flip_byte(shard, starts[number] + within)
    else:
        shard.write_bytes(shard.read_bytes()[: starts[number] + within])
    with pytest.raises(DataError, match=f"00001-of-00003.*record {number} at offset {starts[number]}:"):
        modify(robot_copy, COPY)
    lost = [4 + number] if seed % 2 else list(range(4 + number, 8))
    output = modify(robot_copy, COPY, on_error="skip")
    assert ids(output) == [n for n in range(12) if n not in lost]
    skipped = read_json(output / "provenance.json")["skipped"]
    assert [(entry["shard"], entry["episode"]) for entry in skipped] == [(shard.name, n) for n in lost]


@pytest.mark.parametrize("found", [1, 3, 6])
def test_a_wrong_count_of_records(robot_copy, modify, found):
    write_records(shard_paths(robot_copy)[1], read_records(robot_copy)[4 : 4 + found])
    with pytest.raises(RldsModError, match=f"00001-of-00003.*expected 4 records.*found {found}"):
        modify(robot_copy, COPY, on_error="skip" if found > 4 else "fail")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info["splits"][0]["shardLengths"].pop(), "shardLengths.*2 shards.*-of-00003"),
        (lambda info: info["splits"][0].pop("shardLengths"), "no 'shardLengths'"),
        (lambda info: info["splits"][0].update(shardLengths=["x"]), "does not describe"),
        (lambda info: info["splits"][0].update(name="../up"), "cannot be part of a file's name"),
        (lambda info: info.update(fileFormat="parquet"), "parquet; only tfrecord and array_record"),
    ],
)
def test_wrong_metadata(robot_copy, modify, change, message):
    edit_json(robot_copy / "dataset_info.json", change)
    with pytest.raises(RldsModError, match=message) as failure:
        modify(robot_copy, COPY)
    assert "dataset_info.json" in str(failure.value)


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json"])
@pytest.mark.parametrize("content", ['{"a": ', "[]", "{}", "", "version https://git-lfs.github.com/spec/v1"])
def test_broken_json(robot_copy, modify, name, content):
    (robot_copy / name).write_text(content)
    with pytest.raises(RldsModError, match=name):
        modify(robot_copy, COPY)


@pytest.mark.parametrize("key", ["image", "wrist_image"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:900], lambda data: b"junk" + data])
def test_a_bad_image(robot_copy, modify, key, damage):
    key = f"steps/observation/{key}"
    replace_value(robot_copy, key, damage(read_examples(robot_copy)[5][key].bytes_list.value[1]))
    with pytest.raises(
        DataError, match=f"split train, shard .*00001-of-00003, episode 5: step 1, key {key}: "
    ):
        modify(robot_copy, "resize_and_jpeg_encode(size=16)")
    assert len(ids(modify(robot_copy, COPY))) == 12


def test_damage_is_skipped_on_the_slow_path_too(robot_copy, tmp_path):
    class Identity:
        mod_features = mod_dataset = staticmethod(lambda value: value)

    class ReadsImages(Identity):
        @staticmethod
        def mod_dataset(ds):
            def is_lit(step):
                return tf.reduce_max(step["observation"]["image"]) > 0

            return ds.map(lambda episode: {**episode, "steps": episode["steps"].filter(is_lit)})

    replace_value(robot_copy, "steps/observation/image", b"")
    # An image that is only passed along is not decoded, as on the fast path.
    for mod, counts in ((ReadsImages, (14, 1)), (Identity, (15, 0))):
        summary = modify_dataset(
            robot_copy, None, tmp_path / mod.__name__, [mod], on_error="skip", n_workers=1
        )
        assert (summary.episodes_out, summary.episodes_skipped) == counts


def test_a_record_that_is_no_example(robot_copy, modify):
    write_records(shard_paths(robot_copy)[1], [b"\xff" * 20] * 4)
    with pytest.raises(DataError, match=r"episode 4.*not a valid tf\.Example"):
        modify(robot_copy, "filter_success")


@pytest.mark.parametrize("length", [2**60, 2**31])
def test_a_huge_length_is_refused(robot_copy, modify, length):
    crc = crc32.iscsi(struct.pack("<Q", length))
    header = struct.pack("<QI", length, (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)
    shard_paths(robot_copy)[1].write_bytes(header + bytes(100))
    with pytest.raises(DataError, match="limit of 2 GiB"):
        modify(robot_copy, COPY)


@pytest.mark.parametrize(("shape", "limit"), [((70, 70), "4,900 bytes"), ((None, 70, 3), "512 MiB")])
def test_a_zlib_bomb_is_refused(tmp_path, modify, shape, limit):
    feature = F.Tensor(shape=shape, dtype=np.uint8, encoding="zlib")
    source = write_dataset(
        tmp_path, {"image": feature}, {"train": [{"image": np.zeros([s or 1 for s in shape], np.uint8)}]}
    )
    packer = zlib.compressobj()
    block = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    example = tf.train.Example()
    example.features.feature["image"].bytes_list.value.append(block + block[2:] * 200)
    write_records(shard_paths(source)[0], [example.SerializeToString()])
    with pytest.raises(DataError, match=f"key image: .*limit of {limit}"):
        modify(source, "flip_images(keys='image')")


def test_array_record_is_read(robot, robot_copy, modify):
    module = pytest.importorskip("array_record.python.array_record_module")
    records = read_records(robot)
    edit_json(
        robot_copy / "dataset_info.json",
        lambda info: info.update(fileFormat="array_record", splits=info["splits"][:1]),
    )
    for index in range(3):
        path = robot_copy / f"robot-train.array_record-0000{index}-of-00003"
        writer = module.ArrayRecordWriter(str(path), "group_size:1")
        for record in records[4 * index : 4 * index + 4]:
            writer.write(record)
        writer.close()
    before = folder_bytes(robot_copy)
    assert read_records(modify(robot_copy, COPY)) == records
    assert folder_bytes(robot_copy) == before
    flip_byte(path, 1000)
    with pytest.raises(DataError, match=r"00002-of-00003.*record 0"):
        modify(robot_copy, COPY)
    assert ids(modify(robot_copy, COPY, on_error="skip")) == [n for n in range(12) if n != 8]

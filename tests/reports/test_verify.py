import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.storage.local import LocalLocation
from tests.support import F, edit_json, photo, shard_paths, write_dataset, write_records


@pytest.fixture
def verify(capsys):
    def run(folder, *flags):
        capsys.readouterr()
        status = main(["verify", str(folder), "--n_workers=1", *flags])
        return status, capsys.readouterr().out

    return run


def records_of(shard):
    return [record.numpy() for record in tf.data.TFRecordDataset(str(shard))]


def flip(shard, offset):
    data = bytearray(shard.read_bytes())
    data[offset] ^= 0x10
    shard.write_bytes(data)


def edit_record(shard, number, change):
    records = records_of(shard)
    example = tf.train.Example.FromString(records[number])
    change(example.features.feature)
    records[number] = example.SerializeToString()
    write_records(shard, records)


def test_a_dataset_of_stock_tfds_is_sound(verify, robot):
    status, out = verify(robot, "--deep")
    assert status == 0
    assert "15 episodes in 6 shards (checked files, counts, CRCs, values)" in out


def test_every_fault_is_reported_alike_by_any_number_of_workers(verify, robot_copy):
    train, val = shard_paths(robot_copy), shard_paths(robot_copy, "val")
    second_offset = len(records_of(train[0])[0]) + 16
    flip(train[0], second_offset + 100)
    flip(train[0], -100)
    write_records(train[1], records_of(train[1])[:2])
    train[2].write_bytes(train[2].read_bytes()[:-9])
    val[0].unlink()
    val[1].write_text("version https://git-lfs.github.com/spec/v1\n")
    write_records(val[2], records_of(val[2]) * 3)
    (robot_copy / "features.json").write_text("{")

    status, out = verify(robot_copy)
    assert status == 1
    for fault in (
        "features.json is not valid JSON",
        f"lists:\n  {val[0].name}",
        f"{train[0]}: record 1 at offset {second_offset}: the data does not match its CRC",
        f"{train[0]}: record 3 at",
        f"{train[1]}: expected 4 records, as dataset_info.json lists, but found 2",
        f"{train[2]}: record 3 at",
        f"{val[1]} is a Git LFS pointer",
        f"{val[2]}: expected 1 records, as dataset_info.json lists, but found 3",
    ):
        assert out.count(fault) == 1
    assert verify(robot_copy, "--n_workers=2") == (1, out)


def test_random_flips_and_cuts_are_always_caught(verify, robot_copy):
    random, shard = np.random.default_rng(0), shard_paths(robot_copy)[1]
    sound = shard.read_bytes()
    for offset in [*range(13), len(sound) - 1, *random.integers(len(sound), size=10)]:
        shard.write_bytes(sound)
        flip(shard, offset)
        flipped = verify(robot_copy)
        shard.write_bytes(sound[:offset])
        for status, out in (flipped, verify(robot_copy)):
            assert status == 1 and str(shard) in out


def test_an_absurd_listed_count_ends_with_the_file(verify, robot_copy):
    edit_json(
        robot_copy / "dataset_info.json", lambda info: info["splits"][0].update(shardLengths=[4, 4, 2**40])
    )
    status, out = verify(robot_copy)
    assert status == 1 and out.count("but found 4") == 1


def test_checksums_catch_sound_records_in_another_order_in_one_read(verify, modify, robot, monkeypatch):
    folder = modify(robot, "add_episode_id")
    (shard,) = shard_paths(folder)
    assert "checksums" in verify(folder)[1]
    write_records(shard, records_of(shard)[::-1])
    lengths, real_open = [], LocalLocation.open

    def counting_open(self, *arguments, **keywords):
        stream = real_open(self, *arguments, **keywords)
        if self.name == shard.name:
            read = stream.read
            stream.read = lambda *size: (data := read(*size), lengths.append(len(data)))[0]
        return stream

    monkeypatch.setattr(LocalLocation, "open", counting_open)
    status, out = verify(folder, "--deep")
    assert status == 1 and f"{shard}: its records are sound, but its checksum" in out
    assert 0 <= sum(lengths) - shard.stat().st_size < 1024


def test_provenance_that_is_broken_or_disagrees_hides_nothing(verify, modify, robot):
    folder = modify(robot, "add_episode_id")
    edit_json(folder / "dataset_info.json", lambda info: info["splits"].pop())
    assert "provenance.json lists it, but dataset_info.json does not" in verify(folder)[1]
    (folder / "provenance.json").write_text("{")
    flip(shard_paths(folder)[0], 50)
    status, out = verify(folder)
    assert status == 1 and "provenance.json is not valid JSON" in out and "record 0 at offset 0" in out


def test_deep_names_each_value_that_does_not_decode_or_fit(verify, robot_copy):
    def damage(features):
        images = features["steps/observation/image"].bytes_list.value
        images[0], images[2] = b"", images[2][:200]
        features["steps/observation/wrist_image"].bytes_list.value[1] = tf.io.encode_jpeg(photo(8, 9)).numpy()
        features["steps/action"].float_list.value.pop()
        features["steps/is_last"].int64_list.value.pop()
        del features["id"]

    shards = shard_paths(robot_copy)
    edit_record(shards[1], 1, damage)
    assert verify(robot_copy)[0] == 0  # It holds only each shard's first episode to the schema.
    write_records(shards[2], [b"\xff not an example", *records_of(shards[2])[1:]])
    status, out = verify(robot_copy, "--deep")
    where = f"split train, shard {shards[1]}, episode 5"
    assert status == 1
    for fault in (
        f"{where}: step 0, key steps/observation/image: the image is empty",
        f"{where}: step 2, key steps/observation/image: the PNG image is corrupt",
        f"{where}: key steps/action: its 8 numbers",
        f"{where}: key steps/is_last: it has 2 steps where other keys have 3",
        f"{where}: key id: it is declared but not in the record",
        f"wrist_image is declared (72, 96, 3) but stored as (8, 9, 3), in 1 value:\n  {where}, step 1",
        "episode 8: the record is not a valid tf.Example",
    ):
        assert out.count(fault) == 1
    assert len(out.splitlines()) == 8


def test_deep_holds_plain_datasets_to_ranges_and_lengths(verify, tmp_path):
    features = {
        "label": F.ClassLabel(num_classes=3),
        "small": np.uint8,
        "pair": F.Sequence(np.int64, length=2),
        "ragged": F.Sequence(F.Sequence(np.int32)),
        "packed": F.Tensor(shape=(None, None), dtype=np.float64, encoding="zlib"),
    }
    example = {"label": 2, "small": 255, "pair": [1, 2], "ragged": [[1], [2, 3]], "packed": np.eye(3)}
    folder = write_dataset(tmp_path, features, {"train": [example] * 4})
    assert verify(folder, "--deep")[0] == 0

    def damage(features):
        features["label"].int64_list.value[0] = 3
        features["small"].int64_list.value[0] = 256
        features["pair"].int64_list.value.append(3)
        features["packed/value"].bytes_list.value[0] = b"nonsense"

    edit_record(shard_paths(folder)[0], 3, damage)
    status, out = verify(folder, "--deep", "--n_workers=2")
    assert status == 1 and out.count("episode 3: key") == len(out.splitlines()) == 4
    assert "holds 3, outside its range of -1 to 2" in out and "holds 256, outside" in out
    assert "3 values where 2 are declared" in out and "zlib tensor is corrupt" in out


def test_deep_catches_bridge_declared_at_a_size_that_it_does_not_store(verify, shared_data, tmp_path):
    source = shared_data / "rlds/bridge_dataset/1.0.0"
    assert verify(source, "--deep")[0] == 0
    folder = shutil.copytree(source, tmp_path / "bridge", copy_function=shutil.copyfile)
    (folder / "features.json").write_text((source / "features.json").read_text().replace('"64"', '"256"'))
    assert verify(folder)[0] == 0
    status, out = verify(folder, "--deep")
    assert status == 1
    assert out.count("is declared (256, 256, 3) but stored as (64, 64, 3), in 500 values") == 4


def test_looking_at_a_dataset_imports_neither_tensorflow_nor_tfds(robot, tmp_path):
    (tmp_path / "labels.csv").write_text("task 1,wave\n")
    commands = [
        ["verify", str(robot), "--deep", "--n_workers=1"],
        ["inspect", str(robot), "--preview=a.png"],
        ["stats", str(robot), "--n_workers=1"],
        [
            "modify",
            f"--dataset={robot}",
            "--dry_run",
            "--preview=b.png",
            "--mods=relabel_language('labels.csv')",
        ],
    ]
    script = (
        "import json, sys; from rlds_dataset_mod.cli.main import main;"
        "assert not any(map(main, json.loads(sys.argv[1])));"
        "assert not {'tensorflow', 'tensorflow_datasets'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, json.dumps(commands)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

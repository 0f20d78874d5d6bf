import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import xxhash

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.cli.main import main
from tests.support import (
    REPOSITORY,
    folder_bytes,
    ids,
    read_episodes,
    read_json,
    shard_paths,
    write_dataset,
)

pytestmark = pytest.mark.compat


def script(*flags):
    return subprocess.run(
        [sys.executable, REPOSITORY / "modify_rlds_dataset.py", *flags], capture_output=True, text=True
    )


def test_the_originals_command(robot, tmp_path):
    flags = ["--dataset=robot", f"--data_dir={robot.parents[1]}", f"--target_dir={tmp_path}"]
    result = script(
        *flags, "--mods=resize_and_jpeg_encode, filter_success", "--n_workers=2", "--max_episodes_in_memory=7"
    )
    assert result.returncode == 0, result.stderr
    for expected in (
        "fast path",
        "-> Image((256, 256, 3), uint8, jpeg)",
        "Wrote 10 episodes",
        str(tmp_path / "robot"),
    ):
        assert expected in result.stdout
    assert "15/15 episodes" in result.stderr and "\r" not in result.stderr
    # Read as dlimp's DLataset.from_rlds does, with split "all" as Octo and OpenVLA do for statistics.
    dataset = tfds.builder("robot", data_dir=tmp_path).as_dataset(
        split="all",
        shuffle_files=True,
        decoders={"steps": tfds.decode.SkipDecoding()},
        read_config=tfds.ReadConfig(skip_prefetch=True, interleave_cycle_length=tf.data.AUTOTUNE),
    )
    shapes = [tf.io.decode_jpeg(episode["steps"]["observation"]["image"][0]).shape for episode in dataset]
    assert shapes == [(256, 256, 3)] * 10


@pytest.mark.parametrize(
    ("flags", "message"), [((), "--mods"), (("--mods=flip_images,", "filter_success"), "Quote")]
)
def test_the_script_fails_with_one_message(robot, tmp_path, flags, message):
    result = script(f"--dataset={robot}", f"--target_dir={tmp_path}", *flags)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr


def test_built_in_mods_import_neither_tensorflow_nor_tfds(robot, tmp_path):
    code = (
        "import sys, rlds_dataset_mod, rlds_dataset_mod.mod_functions;"
        f"rlds_dataset_mod.modify_dataset('{robot}', None, '{tmp_path}',"
        "'resize_and_jpeg_encode', n_workers=1);"
        "print(sorted({name for name in sys.modules if name.startswith(('tensorflow', 'absl'))}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n[]\n")


def test_output_is_the_same_for_any_worker_count(robot, modify):
    mods = "resize_and_jpeg_encode(size=32), filter_success"
    assert folder_bytes(modify(robot, mods)) == folder_bytes(modify(robot, mods, n_workers=3))


def test_the_summary_and_the_provenance(robot, tmp_path):
    summary = modify_dataset(
        robot, target_dir=tmp_path, mods="filter_success, flip_images(keys='image')", n_workers=1
    )
    output = tmp_path / "robot" / "1.0.0"
    shards = folder_bytes(output, "*.tfrecord*")
    assert (summary.status, summary.episodes_in, summary.splits) == ("converted", 15, {"train": 8, "val": 2})
    assert summary.bytes_out == sum(map(len, shards.values()))
    assert summary.bytes_in == sum(map(len, folder_bytes(robot, "*.tfrecord*").values()))
    provenance = read_json(output / "provenance.json")
    assert (provenance["format_version"], provenance["source"]["name"]) == (1, "robot:1.0.0")
    assert provenance["splits"]["train"] == {"episodes_in": 12, "episodes_out": 8, "skipped": 0}
    assert provenance["mods"][1]["parameters"] == {"axis": "vertical", "keys": "image", "intrinsics": None}
    checksums = {name: f"xxh128:{xxhash.xxh3_128_hexdigest(data)}" for name, data in shards.items()}
    assert {name: shard["checksum"] for name, shard in provenance["shards"].items()} == checksums
    assert [path.name for path in output.parent.iterdir()] == ["1.0.0"]


def test_an_emptied_split_is_left_out(robot, modify, capsys):
    output = modify(robot, "filter_episodes('id', max=3)")
    assert list(tfds.builder_from_directory(str(output)).info.splits) == ["train"]
    assert "split val has no episodes left" in capsys.readouterr().err


def test_a_strict_filter_leaves_no_swarm_of_shards(tmp_path, modify):
    source = write_dataset(tmp_path, {"id": np.int64}, {"train": [{"id": n} for n in range(600)]}, shards=200)
    output = modify(source, "sample_episodes(every=50)")
    assert ids(output) == list(range(0, 600, 50))
    assert len(shard_paths(output)) == 1


def test_large_parts_become_shards_and_keep_the_order(robot, modify, monkeypatch):
    monkeypatch.setattr("rlds_dataset_mod.formats.tfds.sink.SMALL_PART_BYTES", 40_000)
    output = modify(robot, "filter_success")
    assert len(shard_paths(output)) > 2
    assert [episode["id"] for episode in read_episodes(output)] == [0, 1, 3, 4, 6, 7, 9, 10]


def test_splits_max_episodes_and_output_name(robot_copy, tmp_path):
    shard_paths(robot_copy)[2].unlink()  # It is not needed.
    flags = [f"--dataset={robot_copy}", f"--target_dir={robot_copy.parents[1]}", "--n_workers=1"]
    assert (
        main(["modify", *flags, "--splits=train", "--max_episodes=5", "--output_name=few", "--nooverwrite"])
        == 0
    )
    builder = tfds.builder("few", data_dir=robot_copy.parents[1])
    assert (builder.name, list(builder.info.splits), ids(builder.data_dir)) == (
        "few",
        ["train"],
        [0, 1, 2, 3, 4],
    )


def test_val_fraction(robot, modify):
    def held_out(seed):
        output = modify(robot, None, splits="train", val_fraction=0.25, seed=seed)
        assert sorted(ids(output) + ids(output, "val")) == list(range(12))
        return ids(output, "val")

    assert len(held_out(0)) == 3
    assert held_out(0) == held_out(0) != held_out(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "trian"}, "Did you mean train"),
        ({"val_fraction": 0.1}, "the source has one"),
        ({"val_fraction": 1}, "between 0 and 1"),
        ({"n_workers": 0}, "at least 1"),
        ({"output_name": "../x"}, "lower-case"),
        ({"num_jobs": 2}, "--job_index from 0 to 1"),
        ({"plugin": "nowhere.py"}, "Cannot read the plugin nowhere.py"),
    ],
)
def test_wrong_options(robot, modify, options, message):
    with pytest.raises(RldsModError, match=message):
        modify(robot, "filter_success", **options)

import json
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError, modify_dataset
from tests.support import F, edit_json, read_episodes, read_examples, read_json, read_records, write_dataset

pytestmark = pytest.mark.compat
KEEP_ALL = "sample_episodes(every=1)"


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    places = [
        ("kuka", None, "1.0.0"),
        ("kuka", None, "1.10.0"),
        ("kuka", None, "1.9.0"),
        ("arm", "big", "1.0.0"),
        ("arm", "small", "1.0.0"),
        ("old_name", None, "0.1.0"),
    ]
    for number, (name, config, version) in enumerate(places):
        write_dataset(
            folder, {"id": np.int64}, {"train": [{"id": number}]}, name=name, config=config, version=version
        )
    (folder / "kuka" / "2.0.0").mkdir()
    (folder / "old_name").rename(folder / "new_name")
    (folder / "arm" / ".config").mkdir()
    (folder / "arm" / ".config" / "metadata.json").write_text('{"default_config_name": "small"}')
    return folder


@pytest.mark.parametrize(
    ("dataset", "place", "number"),
    [
        ("kuka", "kuka/1.10.0", 1),
        ("kuka:1.0.0", "kuka/1.0.0", 0),
        ("kuka:1.9.*", "kuka/1.9.0", 2),
        ("kuka/1.0.0", "kuka/1.0.0", 0),
        ("arm", "arm/small/1.0.0", 4),
        ("arm/big", "arm/big/1.0.0", 3),
        ("arm/big:1.0.0", "arm/big/1.0.0", 3),
        ("new_name", "new_name/0.1.0", 5),
        ("{}/kuka/", "kuka/1.10.0", 1),
        ("{}/arm/big/1.0.0/", "arm/big/1.0.0", 3),
    ],
)
def test_every_way_to_name_a_dataset(data_dir, tmp_path, dataset, place, number):
    summary = modify_dataset(dataset.format(data_dir), data_dir, tmp_path, KEEP_ALL, n_workers=1)
    assert summary.path == str(tmp_path / place)
    assert read_episodes(summary.path) == [{"id": number}]
    if "kuka" not in place:  # TFDS has a class of that name, which would go to the network.
        assert tfds.builder(place.split("/")[0], data_dir=tmp_path).data_dir == summary.path


def test_the_default_data_dir_is_that_of_tfds(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))
    assert modify_dataset("arm", target_dir=tmp_path, mods=KEEP_ALL, n_workers=1).episodes_out == 1


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("kuca", "Did you mean kuka.*arm, kuka, new_name"),
        ("kuka:3.0.0", "1.0.0, 1.10.0"),
        ("arm/huge", "big, small"),
    ],
)
def test_a_missing_dataset_lists_what_is_there(data_dir, tmp_path, dataset, message):
    with pytest.raises(RldsModError, match=message):
        modify_dataset(dataset, data_dir, tmp_path, KEEP_ALL)


def test_metadata_survives_and_stale_files_do_not(tmp_path, modify):
    features = F.FeaturesDict(
        {"steps": F.Dataset({"a/b": F.ClassLabel(names=["x", "y"], doc="Kind.")}, doc="Steps.")}, doc="All."
    )
    source = write_dataset(
        tmp_path,
        features,
        {"train": [{"steps": [{"a/b": 1}]}]},
        description="About.",
        citation="@misc{x}",
        homepage="https://example.org",
        redistribution_info={"license": "CC BY"},
        metadata=tfds.core.MetadataDict(fps=5),
        disable_shuffling=True,
    )
    edit_json(
        source / "dataset_info.json",
        lambda info: info.update(nondeterministicOrder=True, releaseNotes={"1.0.0": "First."}),
    )
    stale = [
        "dataset_statistics_3f.json",
        "robot-train.tfrecord-00003-of-00009",
        "robot-train.tfrecord-00000-of-00001_.gstmp",
    ]
    for name in [*stale, "camera_stats_README.md", "calibration-20240101.json"]:
        (source / name).write_text("x")
    output = modify(source, KEEP_ALL)
    info = tfds.builder_from_directory(str(output)).info
    assert (info.description, info.citation, info.homepage) == ("About.", "@misc{x}", "https://example.org")
    assert (info.redistribution_info.license, info.metadata, info.disable_shuffling) == (
        "CC BY",
        {"fps": 5},
        False,
    )
    assert info.features["steps"]["a/b"].names == ["x", "y"]
    assert info.splits["train"].num_bytes == len(read_records(output)[0])
    assert read_json(output / "dataset_info.json")["releaseNotes"] == {"1.0.0": "First."}
    assert "nondeterministicOrder" not in read_json(output / "dataset_info.json")
    assert read_json(output / "features.json") == read_json(source / "features.json")
    assert {path.name for path in source.iterdir()} - {path.name for path in output.iterdir()} == set(stale)


def test_a_bom_another_template_and_an_old_features_file_are_read(robot, robot_copy, modify):
    features = tfds.builder_from_directory(str(robot)).info.features
    (robot_copy / "features.json").write_text(json.dumps(features.to_json()))
    (robot_copy / "val").mkdir()
    for index, shard in enumerate(sorted(robot_copy.glob("*-val.*"))):
        shutil.move(shard, robot_copy / "val" / f"part_{index:05}.tfrecord")
    info = read_json(robot_copy / "dataset_info.json")
    info["splits"][1]["filepathTemplate"] = "{SPLIT}/part_{SHARD_INDEX}.{FILEFORMAT}"
    (robot_copy / "dataset_info.json").write_text(json.dumps(info), encoding="utf-8-sig")
    assert read_examples(modify(robot_copy, "flip_images"), "val") == read_examples(
        modify(robot, "flip_images"), "val"
    )


def test_splits_with_a_common_prefix_stay_apart(tmp_path, modify):
    source = write_dataset(
        tmp_path, {"id": np.int64}, {"val": [{"id": 1}], "val_seen": [{"id": 2}]}, shards=2
    )
    output = modify(source, KEEP_ALL)
    assert [read_episodes(output, split) for split in ("val", "val_seen")] == [[{"id": 1}], [{"id": 2}]]

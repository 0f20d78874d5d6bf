"""Merging, read back by stock TFDS."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError, convert_dataset, merge_datasets
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.mods.builtin.choosing import DropDuplicates, LimitEpisodes
from rlds_dataset_mod.mods.builtin.select_episodes import SelectEpisodes
from tests.jobs.tasks import read_csv, sorted_by_task, write_tasks
from tests.support import (
    F,
    folder_bytes,
    ids,
    lanczos,
    photo,
    psnr,
    read_episodes,
    read_examples,
    read_json,
    read_records,
    rlds_episode,
    rlds_features,
    shard_paths,
    write_dataset,
)


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Three recordings that are all called `robot`. Only the last two have `val`."""
    root = tmp_path_factory.mktemp("days")
    splits = {
        "mon": {"train": range(5)},
        "tue": {"train": range(5, 9), "val": range(20, 23)},
        "wed": {"val": range(23, 26), "train": range(9, 12)},
    }
    return [
        write_tasks(root / day, {split: sorted_by_task(numbers, 2) for split, numbers in found.items()})
        for day, found in splits.items()
    ]


@pytest.fixture
def merge(tmp_path):
    def run(sources, mods=None, target="out", **options):
        options = {"n_workers": 1, **options}
        return Path(merge_datasets(sources, tmp_path / target, "week", mods, **options).path)

    return run


def texts(folder, key, split="train"):
    return [example[key].bytes_list.value[0].decode() for example in read_examples(folder, split)]


def test_splits_are_joined_by_name_with_their_bytes(days, tmp_path, capsys):
    words = ["merge", *map(str, days), f"--target_dir={tmp_path}", "--output_name=week", "--n_workers=1"]
    assert main(words) == 0
    output = tmp_path / "week" / "1.0.0"
    assert read_records(output) == [record for day in days for record in read_records(day)]
    assert read_records(output, "val") == [record for day in days[1:] for record in read_records(day, "val")]
    assert tfds.builder("week", data_dir=tmp_path).info.splits["train"].num_examples == 12
    merged = read_json(output / "provenance.json")["source"]["merged"]
    assert [(found["path"], found["indexes"]["train"]) for found in merged] == [
        (str(day), indexes) for day, indexes in zip(days, ([0, 5], [5, 9], [9, 12]), strict=True)
    ]
    assert main(words) == main(["inspect", str(output)]) == main(["verify", str(output)]) == 0
    assert "Already done" in capsys.readouterr().out


def test_indexes_run_on_and_mods_see_the_source_name(days, merge, tmp_path):
    mods = [SelectEpisodes([0, 9], split="train", invert=True), LimitEpisodes(2, per="day"), "add_episode_id"]
    output = merge(days, mods, source_key="day", dropped=tmp_path / "dropped.csv", splits="train")
    assert [episode["episode_id"] for episode in read_episodes(output)] == ids(output) == [1, 2, 5, 6, 10, 11]
    assert texts(output, "day") == [f"{day}/robot" for day in ("mon", "tue", "wed") for _ in range(2)]
    assert read_csv(tmp_path / "dropped.csv")[-1][:6] == [
        "train",
        "9",
        "select_episodes",
        "1",
        "wed/robot",
        "0",
    ]


def test_appending_keeps_the_earlier_names_and_history(days, merge, tmp_path):
    first = merge(days[:2], source_key="steps/day")
    with pytest.raises(RldsModError, match="overlaps the source"):
        merge([days[2], first], overwrite=True, source_key="steps/day")
    output = merge([first, days[2], days[2]], [DropDuplicates()], "next", source_key="steps/day")
    assert ids(output) == list(range(12))
    assert texts(output, "steps/day") == ["mon/robot"] * 5 + ["tue/robot"] * 4 + ["robot"] * 3
    (earlier,) = read_json(output / "provenance.json")["source"]["merged"][0]["history"]
    assert earlier["source"]["name"] == "mon/robot + tue/robot"


def test_copies_in_two_sources_are_duplicates_whatever_their_source_name(days, merge, tmp_path):
    backup = shutil.copytree(days[0], tmp_path / "backup" / "robot" / "1.0.0")
    assert ids(merge([days[0], backup], [DropDuplicates()], source_key="steps/day")) == list(range(5))


def test_a_shuffled_merge_is_the_same_for_any_workers(days, merge):
    options = {"shuffle": True, "source_key": "day"}
    output = merge(days, **options)
    assert sorted(ids(output)) == list(range(12)) != ids(output)
    assert texts(output, "day") == [
        f"{'mon' if n < 5 else 'tue' if n < 9 else 'wed'}/robot" for n in ids(output)
    ]
    assert folder_bytes(merge(days, target="two", n_workers=2, **options)) == folder_bytes(output)


def test_another_order_of_the_sources_is_another_job(days, merge):
    merge(days)
    with pytest.raises(RldsModError, match="already holds a different dataset"):
        merge(days[::-1])


def test_a_flag_that_no_source_would_use_is_refused(days, merge):
    with pytest.raises(RldsModError, match="only to HDF5"):
        merge(days, bgr_jpeg=True)


def test_a_missing_shard_is_named_in_its_own_source(days, merge, tmp_path):
    broken = shutil.copytree(days[1], tmp_path / "broken" / "robot" / "1.0.0")
    shard_paths(broken)[0].unlink()
    with pytest.raises(RldsModError, match=f"{broken} lacks 1 of the shards"):
        merge([days[0], broken])
    assert ids(merge([days[0], broken], allow_missing_shards=True)) == [0, 1, 2, 3, 4, 7, 8]


def test_one_resize_reconciles_two_cameras(tmp_path, merge):
    frames, sources = [photo(80, 128), photo(72, 96, 1)], []
    for number, (frame, encoding) in enumerate(zip(frames, ("png", "jpeg"), strict=True)):
        features = rlds_features({"image": F.Image(shape=frame.shape, encoding_format=encoding)})
        episodes = {"train": [rlds_episode(number, [{"image": frame}])]}
        sources.append(write_dataset(tmp_path, features, episodes, name=encoding, citation=f"@{encoding}"))
    with pytest.raises(
        RldsModError, match=r"(?s)\(80, 128, 3\).* png\n.*\(72, 96, 3\).*resize_and_jpeg_encode"
    ):
        merge(sources)
    assert not (tmp_path / "out").exists()
    output = merge(sources, "resize_and_jpeg_encode(size=32)")
    for episode, frame in zip(read_episodes(output), frames, strict=True):
        assert psnr(episode["steps"][0]["observation"]["image"], lanczos(frame, (32, 32))) > 25
    assert tfds.builder_from_directory(str(output)).info.citation == "@png\n\n@jpeg"


def test_keep_common_drops_the_keys_that_not_all_have(days, merge, tmp_path):
    other = write_tasks(tmp_path, {"train": [(50, "a")]}, "other", 1, {"operator": (F.Text(), "Kim")})
    with pytest.raises(RldsModError, match=r"(?s)operator +Tensor.* other\n +absent +robot.*--keep_common"):
        merge([other, days[0]])
    output = merge([other, days[0]], keep_common=True)
    assert [episode["id"] for episode in read_episodes(output)] == [50, 0, 1, 2, 3, 4]
    assert not any("operator" in example for example in read_examples(output))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((F.ClassLabel(names=["a", "b"]), 0), (F.ClassLabel(names=["b", "a"]), 0), r"ClassLabel\(b, a\)"),
        ((F.ClassLabel(num_classes=2), 0), (F.ClassLabel(num_classes=3), 0), "3 classes"),
        ((F.ClassLabel(names=["a"]), 0), (np.int64, 0), "another class"),
        ((np.float32, 0.0), (np.float64, 0.0), "cast_features"),
        ((F.Sequence(np.int64, length=1), [1]), (F.Sequence(np.int64), [1]), "fixed length 1"),
    ],
)
def test_other_differences_are_refused_even_with_keep_common(tmp_path, merge, first, second, message):
    sources = [
        write_tasks(tmp_path, {"train": [(1, "a")]}, name, 1, {"extra": extra})
        for name, extra in (("first", first), ("second", second))
    ]
    with pytest.raises(RldsModError, match=message):
        merge(sources, keep_common=True)


def test_sources_of_every_format_merge_and_shuffle(tmp_path, merge):
    h5py = pytest.importorskip("h5py")
    pytest.importorskip("pyarrow")
    (tmp_path / "aloha").mkdir()
    for number in range(3):
        with h5py.File(tmp_path / "aloha" / f"episode_{number}.hdf5", "w") as file:
            file["action"] = np.full((2, 3), 100 + number, np.float32)
            file["observations/qpos"] = np.zeros((2, 3), np.float32)
    rlds = write_tasks(tmp_path, {"train": sorted_by_task(range(1, 4), 1)})
    lerobot = convert_dataset(rlds, tmp_path / "converted", to="lerobot", fps=10, n_workers=1).path
    sources, mods = [rlds, tmp_path / "aloha", lerobot], [SelectEpisodes([4, 7], invert=True)]

    def first_actions(folder):
        return [episode["steps"][0]["action"][0] for episode in read_episodes(folder)]

    assert first_actions(merge(sources, mods, keep_common=True)) == [1, 2, 3, 100, 102, 1, 3]
    shuffled = first_actions(merge(sources, mods, "shuffled", keep_common=True, shuffle=True))
    assert sorted(shuffled) == [1, 1, 2, 3, 3, 100, 102] != shuffled

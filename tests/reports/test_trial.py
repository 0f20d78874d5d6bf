import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod import DataError, ModError, RldsModError, modify_dataset
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeFilter
from rlds_dataset_mod.reports import trial
from tests.support import (
    F,
    read_episodes,
    read_records,
    rlds_episode,
    rlds_features,
    shard_paths,
    write_dataset,
)


def shard_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).glob("*.tfrecord-*"))


@pytest.fixture(autouse=True)
def _no_deadline(monkeypatch):
    monkeypatch.setattr(trial, "_SOME_SECONDS", float("inf"))
    monkeypatch.setattr(trial, "_MANY_SECONDS", float("inf"))


@pytest.mark.parametrize("options", [{}, {"max_episodes": 5}, {"splits": "train", "val_fraction": 0.25}])
def test_a_dry_run_of_a_small_dataset_is_exact(robot, modify, tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    mods = "filter_success,resize_and_jpeg_encode(size=32)"
    estimate = modify_dataset(robot, mods=mods, dry_run=True, **options)
    out = capsys.readouterr().out
    assert estimate.status == "dry_run" and not list(tmp_path.iterdir())
    for line in (
        "Schema changes",
        "filter_success dropped",
        "Estimated output",
        "Estimated time",
        "Free disk",
    ):
        assert line in out
    real = modify(robot, mods, **options)
    assert estimate.splits == {split: len(read_records(real, split)) for split in ("train", "val")}
    assert estimate.bytes_out == shard_bytes(real)


def test_a_sample_estimates_a_filter_that_keeps_only_late_episodes(modify, tmp_path, capsys):
    examples = [{"id": number, "text": "x" * (100 + number % 50)} for number in range(1500)]
    source = write_dataset(tmp_path, {"id": np.int64, "text": F.Text()}, {"train": examples}, shards=4)
    estimate = modify_dataset(source, mods="filter_episodes('id', min=1300)", dry_run=True)
    assert "tried 1,500" not in capsys.readouterr().out
    assert estimate.episodes_out == pytest.approx(200, rel=0.25)
    real = modify(source, "filter_episodes('id', min=1300)")
    assert estimate.bytes_out == pytest.approx(shard_bytes(real), rel=0.25)


def test_keeping_nothing_fails_if_certain_and_warns_if_not(robot, monkeypatch):
    with pytest.raises(RldsModError, match="No episode would be left; filter_length dropped 15"):
        modify_dataset(robot, mods="filter_length(min_steps=9)", dry_run=True)
    monkeypatch.setattr(trial, "_MANY_SECONDS", -1)
    estimate = modify_dataset(robot, mods="filter_length(min_steps=9)", dry_run=True)
    assert estimate.episodes_out == 0 and "none of the episodes tried was kept" in estimate.warnings[0]


def test_a_dry_run_warns_of_a_small_disk(robot, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    estimate = modify_dataset(robot, target_dir=tmp_path / "a/b", mods="add_episode_id", dry_run=True)
    assert f"will not fit in {tmp_path}." in estimate.warnings[0] and not list(tmp_path.iterdir())


def test_a_trial_meets_damage_and_bugs_as_a_run_does(robot_copy, tmp_path):
    class Broken(EpisodeFilter):
        def keep(self, episode):
            return 1 / 0

    with pytest.raises(ModError, match=r"(?s)episode \d+: mod Broken.*ZeroDivisionError"):
        modify_dataset(robot_copy, mods=[Broken], dry_run=True, preview=tmp_path / "p.png")
    shard = shard_paths(robot_copy)[0]
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(DataError, match="episode 3"):
        modify_dataset(robot_copy, mods="add_episode_id", dry_run=True)
    estimate = modify_dataset(robot_copy, mods="add_episode_id", dry_run=True, on_error="skip")
    assert (estimate.episodes_out, estimate.episodes_skipped) == (14, 1)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """One episode of frames that are as high as a tile, so that they are drawn pixel for pixel."""
    random = np.random.default_rng(0)
    observation = {
        "image": F.Image(shape=(150, 200, 3), encoding_format="png"),
        "wrist_image": F.Image(shape=(150, 100, 3), encoding_format="jpeg"),
        "depth": F.Tensor(shape=(150, 80), dtype=np.float32, encoding="zlib"),
    }
    depth = np.linspace(1, 2, 150, dtype=np.float32)[:, None].repeat(80, axis=1)
    depth[:5, :5], depth[5:10, :5] = 0, np.nan
    observations = [
        {
            "image": random.integers(256, size=(150, 200, 3), dtype=np.uint8),
            "wrist_image": random.integers(256, size=(150, 100, 3), dtype=np.uint8),
            "depth": depth,
        }
        for _ in range(7)
    ]
    splits = {"train": [rlds_episode(0, observations)]}
    return write_dataset(tmp_path_factory.mktemp("scene"), rlds_features(observation), splits)


def observations_of(folder):
    return [step["observation"] for step in read_episodes(folder)[0]["steps"]]


def place_of(frame, picture):
    """The row and column at which the picture shows exactly this frame, or None."""
    sheet, (height, width) = np.asarray(Image.open(picture)), frame.shape[:2]
    for top, left in np.argwhere((sheet == frame[0, 0]).all(axis=2)):
        if np.array_equal(sheet[top : top + height, left : left + width], frame):
            return top, left
    return None


def test_the_preview_shows_what_is_stored_beside_the_step_that_it_came_from(scene, modify, tmp_path):
    mods = (
        "trim_steps(first=2),subsample_steps(2),flip_wrist_image_channels,flip_images(keys='wrist_image'),"
        "drop_features('observation/image'),rename_feature('wrist_image', 'image')"
    )
    picture = tmp_path / "sheet.png"
    after, before = observations_of(modify(scene, mods, preview=picture))[1], observations_of(scene)[4]
    old, new = place_of(before["wrist_image"], picture), place_of(after["image"], picture)
    assert old[0] == new[0] and old[1] < new[1]
    assert place_of(before["image"], picture)[0] < old[0]


def test_depth_is_in_colour_with_black_holes(scene, tmp_path):
    picture = tmp_path / "sheet.png"
    modify_dataset(scene, mods="flip_images(keys='depth')", dry_run=True, preview=picture)
    top, left = place_of(np.zeros((10, 5, 3), np.uint8), picture)
    sheet = np.asarray(Image.open(picture)).astype(int)
    before = sheet[top : top + 150, left : left + 80]
    assert np.ptp(before[:, 40], axis=1).min() > 50
    assert before[0, 40].sum() < before[75, 40].sum() < before[149, 40].sum()
    assert place_of(before[::-1], picture)[0] == top


def test_the_preview_of_a_mod_dataset(scene, tmp_path):
    class Invert(TfdsModFunction):
        @classmethod
        def mod_features(cls, features):
            return features

        @classmethod
        def mod_dataset(cls, ds):
            def invert(step):
                return {
                    **step,
                    "observation": {**step["observation"], "image": 255 - step["observation"]["image"]},
                }

            return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(invert)})

    picture, frame = tmp_path / "sheet.png", observations_of(scene)[3]["image"]
    modify_dataset(scene, mods=[Invert], dry_run=True, preview=picture)
    assert place_of(frame, picture)[0] == place_of(255 - frame, picture)[0]


def test_a_preview_of_dropped_episodes_shows_them_and_warns(scene, tmp_path, capsys):
    with pytest.raises(RldsModError, match="No episode would be left"):
        modify_dataset(scene, mods="filter_length(min_steps=9)", dry_run=True, preview=tmp_path / "sheet.png")
    assert "dropped every episode that the preview tried" in capsys.readouterr().err
    assert place_of(observations_of(scene)[3]["image"], tmp_path / "sheet.png")


def test_the_preview_lands_in_neither_dataset(robot_copy, tmp_path):
    for picture in (robot_copy / "sheet.png", tmp_path / "out/robot/1.0.0/sheet.png"):
        with pytest.raises(RldsModError, match="inside the dataset"):
            modify_dataset(robot_copy, target_dir=tmp_path / "out", mods="add_episode_id", preview=picture)
        assert not picture.exists() and not (tmp_path / "out").exists()

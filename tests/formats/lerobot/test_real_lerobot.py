"""Compares values with the real lerobot, whose reader gives wrong rows of a faulty dataset without a word."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod import convert_dataset, merge_datasets
from rlds_dataset_mod.formats.lerobot.writing import export
from tests.formats.lerobot.frames import number_of, numbered_frame
from tests.formats.lerobot.recordings import info_of, record
from tests.formats.lerobot.test_editing import KeepSteps
from tests.support import (
    REPOSITORY,
    F,
    read_episodes,
    read_examples,
    read_json,
    rlds_episode,
    rlds_features,
    write_dataset,
)

EPISODES = 1030
LENGTHS = [1 + number % 3 for number in range(EPISODES)]


def task_of(number, step):
    return f"task {(97 - number) % 13} {step // 2}"


@pytest.fixture(scope="module")
def oracles():
    folder = Path(os.environ.get("LEROBOT_ENV") or REPOSITORY / ".venv-lerobot")
    if not (folder / "installed.txt").exists():
        pytest.skip(f"lerobot is not in {folder}: run scripts/install_lerobot.sh, or set LEROBOT_ENV")
    return folder


@pytest.fixture(scope="module")
def many(oracles, tmp_path_factory):
    features = rlds_features(
        {"camera": F.Image(shape=(32, 32, 3), encoding_format="jpeg")}, {"language_instruction": F.Text()}
    )
    episodes = [
        rlds_episode(
            number,
            [{"camera": numbered_frame(8 * number + t)} for t in range(length)],
            lambda t, number=number: {"language_instruction": task_of(number, t)},
        )
        for number, length in enumerate(LENGTHS)
    ]
    return write_dataset(tmp_path_factory.mktemp("many"), features, {"train": episodes}, shards=3)


@pytest.fixture(scope="module", params=["v3.0", "v2.1"])
def folder(request, oracles, many, varied, tmp_path_factory):
    """Holds every export, and what one run of this version's lerobot made of them."""
    folder = tmp_path_factory.mktemp(request.param)
    to = "lerobot" if request.param == "v3.0" else "lerobot-v2.1"
    options = {"target_dir": folder / "exports", "to": to, "n_workers": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(export._MEGABYTES, "data_files_size_in_mb", 0.05)
        convert_dataset(many, output_name="many", fps=30, **options)
    for video, fps in {"h264": 3.75, "av1": 29.97, "none": 5}.items():
        convert_dataset(varied, output_name=video, video=video, fps=fps, **options)
    with (
        (folder / "errors.txt").open("w") as errors,
        subprocess.Popen(
            [oracles / request.param / "bin/python", Path(__file__).with_name("oracle.py"), folder],
            env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "cache"), "PYTHONPATH": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as oracle,
    ):
        if b"recorded\n" in oracle.stdout:
            edit(folder, to)
        oracle.communicate()
    assert oracle.returncode == 0, (folder / "errors.txt").read_text()[-5000:]
    return folder


def edit(folder, to):
    recorded, options = folder / "recorded", {"n_workers": 1, "to": "same"}
    edits, others = folder / "edits", folder / "others"
    convert_dataset(recorded, edits, output_name="deleted", splits="train[:1]+train[2:]", **options)
    convert_dataset(recorded, edits, output_name="trimmed", mods=[KeepSteps(1, 4)], **options)
    merge_datasets([edits / "trimmed", recorded], edits, "merged", shuffle=True, **options)
    convert_dataset(recorded, others, output_name="subsampled", mods="subsample_steps(2)", **options)
    convert_dataset(
        recorded, others, output_name="resized", mods="resize_and_jpeg_encode(size=96)", **options
    )
    of_other_version = record(folder / "foreign", "v2.1" if to == "lerobot" else "v3.0", "h264 with B-frames")
    mods = [KeepSteps(3, 8)] if to == "lerobot" else None
    convert_dataset(of_other_version, others, to, mods=mods, output_name="reordered", n_workers=1)


@pytest.fixture(scope="module")
def edited(folder):
    return read_json(folder / "edited.json")


@pytest.fixture(scope="module")
def read(folder):
    return read_json(folder / "read.json")


def test_each_row_has_its_own_task_frame_and_action_window(folder, read):
    places = [(number, step) for number, length in enumerate(LENGTHS) for step in range(length)]
    assert (read["many"]["episodes"], read["many"]["frames"]) == (EPISODES, len(places))
    for kind in ("parquet", "mp4"):
        assert (
            len([file for file in (folder / "exports/many").rglob(f"*.{kind}") if "meta" not in file.parts])
            > 1
        )
    assert len(read["many"]["items"]) > 150
    for row, item in read["many"]["items"].items():
        number, step = places[int(row)]
        last = LENGTHS[number] - 1
        assert (item["index"], item["episode_index"], item["frame_index"]) == (int(row), number, step)
        assert item["task"] == task_of(number, step)
        assert item["observation.images.camera"] == 8 * number + step
        assert item["action"] == [[number, min(step + ahead, last), 1] for ahead in range(3)]
        assert item["action_is_pad"] == [step + ahead > last for ahead in range(3)]


def test_the_statistics_are_those_of_all_rows(read):
    actions = np.array([[n, step, 1] for n, length in enumerate(LENGTHS) for step in range(length)])
    stats = read["many"]["stats"]["action."]
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(stats[name], getattr(np, name)(actions, axis=0), atol=1e-6)
    assert stats["count"] == [len(actions)]
    assert np.shape(read["many"]["stats"]["observation.images.camera."]["mean"]) == (3, 1, 1)


@pytest.mark.parametrize("video", ["h264", "av1", "none"])
def test_every_kind_of_feature_is_read_with_its_values(read, varied, video):
    episodes = read_episodes(varied) + read_episodes(varied, "val")
    steps = [(episode["id"], t, step) for episode in episodes for t, step in enumerate(episode["steps"])]
    for item, (number, t, step) in zip(read[video]["items"].values(), steps, strict=True):
        observation = step["observation"]
        assert (item["task"], item["note"]) == (step["language_instruction"].decode(), step["note"].decode())
        assert (item["rlds.timestamp"], item["is_last"]) == (step["timestamp"], step["is_last"])
        for key in ("camera", "odd_camera", "tensor_camera"):
            assert item[f"observation.images.{key}"] == 8 * number + t
        for key in ("depth", "float_depth", "flat_depth", "integer_depth"):
            np.testing.assert_array_equal(item[f"observation.images.{key}"][0], observation[key].squeeze())
        mask = np.rint(255 * np.array(item["observation.images.mask"])).transpose(1, 2, 0)
        np.testing.assert_array_equal(mask, observation["mask"])
        for key in ("state", "gripper", "pose", "image_time", "precise"):
            np.testing.assert_allclose(item[f"observation.{key}"], observation[key].squeeze(), rtol=1e-7)


def test_a_dataset_that_lerobot_recorded_is_read_as_lerobot_reads_it(folder, read, convert):
    steps = [step for episode in read_episodes(convert(folder / "recorded")) for step in episode["steps"]]
    assert len(steps) == 15
    for step, item in zip(steps, read["recorded"]["items"].values(), strict=True):
        assert step["language_instruction"].decode() == item["task"]
        assert step["action"].tolist() == item["action"][0]
        assert number_of(step["observation"]["camera"]) == item["observation.images.camera"]
        assert step["is_first"] == (item["frame_index"] == 0)
        if "observation.images.depth" in item:
            # lerobot computes the millimetres in float32, and rounds a few of them the other way.
            errors = np.abs(
                step["observation"]["depth"][..., 0] - np.array(item["observation.images.depth"][0])
            )
            assert errors.max() <= 1 and errors.mean() < 0.01


def test_more_than_a_thousand_episodes_come_back_in_order(folder, many, convert):
    back = read_examples(convert(folder / "exports/many", mods="drop_features('camera')"))
    for before, after in zip(read_examples(many), back, strict=True):
        del before["steps/observation/camera"]
        assert after == before


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
def test_lerobot_decodes_the_same_pixels_from_an_edited_dataset(folder, edited, backend):
    rows, is_v3 = edited["rows"][backend], info_of(folder / "recorded")["codebase_version"] == "v3.0"
    recorded = {tuple(row["action"]): row for row in rows["recorded"]}
    assert rows["deleted"] == [row for (episode, _), row in recorded.items() if episode != 1]
    trimmed = [row for (_, step), row in recorded.items() if 1 <= step < 4]
    if is_v3:
        assert rows["trimmed"] == trimmed
    assert [row["number"] for row in rows["trimmed"]] == [row["number"] for row in trimmed]
    assert sorted(rows["merged"], key=str) == sorted(rows["trimmed"] + rows["recorded"], key=str)
    steps = [row["number"] for row in rows["reordered"]]
    assert steps == [row["action"][0] for row in rows["reordered"]] and len(steps) == (15 if is_v3 else 28)


def test_cameras_that_are_encoded_again_keep_their_pictures_and_their_depth(edited):
    rows = edited["rows"]["torchcodec"]
    even = [row for row in rows["recorded"] if row["action"][1] % 2 == 0]
    for key in ("action", "task", "number", "depth", "observation.images.depth"):
        assert [row.get(key) for row in rows["subsampled"]] == [row.get(key) for row in even]
    for new, old in zip(rows["resized"], rows["recorded"], strict=True):
        assert new["number"] == old["number"]
        assert new["depth"] == (old["depth"] and pytest.approx(old["depth"], rel=0.01))


def test_lerobot_merges_an_edited_dataset_with_a_recording_and_trains_on_it(edited):
    rows = edited["rows"]["torchcodec"]
    for name in ("deleted", "trimmed", "merged"):
        assert edited["merged"][name] == rows[name] + rows["recorded"]
        assert len(losses := edited["losses"][name]) == 2 and all(0 < loss < 100 for loss in losses)

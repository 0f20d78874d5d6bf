"""Reads datasets that are written here with pyarrow and PyAV, as the format's description says."""

import errno
import io
import itertools
import json
import os
import re
import shutil
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from rlds_dataset_mod import convert_dataset, open_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.images import video
from rlds_dataset_mod.storage.local import LocalLocation
from tests.formats.lerobot.frames import number_of, numbered_frame
from tests.support import edit_json, read_episodes, read_examples, read_json

CAMERA = "observation.images.top"
LENGTHS = [5, 9, 1, 12]
STARTS = np.cumsum([0, *LENGTHS])
VIDEO, DATA = f"videos/{CAMERA}/chunk-000/file-007.mp4", "data/chunk-000/file-003.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"


def write_video(file, numbers):
    """With long gaps between keyframes, and frames stored out of order."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(file, "w", options={"movflags": "faststart"}) as video:
        stream = video.add_stream(
            "libx264", 30, options={"x264-params": "keyint=8:scenecut=0:b-adapt=0:open-gop=1"}
        )
        stream.width = stream.height = 32
        for number in numbers:
            frame = av.VideoFrame.from_ndarray(numbered_frame(number), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 30)
            video.mux(stream.encode(frame))
        video.mux(stream.encode(None))


def write_table(file, columns, **settings):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, **settings)


def edit_table(file, **columns):
    write_table(file, pq.read_table(file).to_pydict() | columns)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "My Robot-2"
    write_video(folder / VIDEO, range(STARTS[-1]))
    steps, rows = np.concatenate([np.arange(length) for length in LENGTHS]), np.arange(STARTS[-1])
    data = {
        "action": [[row, 0.5] for row in rows],
        "action.gripper": rows + 2.0**-40,
        "timestamp": (steps / 30).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.repeat(range(4), LENGTHS),
        "task_index": rows % 2,
    }
    write_table(folder / DATA, data, row_group_size=4)
    write_table(
        folder / EPISODES,
        {
            "episode_index": range(4),
            "length": LENGTHS,
            "data/chunk_index": [0] * 4,
            "data/file_index": [3] * 4,
            f"videos/{CAMERA}/chunk_index": [0] * 4,
            f"videos/{CAMERA}/file_index": [7] * 4,
            # As durations give that were rounded before they were summed.
            f"videos/{CAMERA}/from_timestamp": STARTS[:-1] * 0.0332,
            f"videos/{CAMERA}/to_timestamp": STARTS[1:] * 0.0332,
        },
    )
    tasks = pa.table({"task_index": [1, 0], "__index_level_0__": ["odd", "even"]})
    pandas = json.dumps({"index_columns": ["__index_level_0__"]})
    pq.write_table(tasks.replace_schema_metadata({"pandas": pandas}), folder / "meta/tasks.parquet")
    info = {
        "codebase_version": "v3.0",
        "fps": 30,
        "total_episodes": 4,
        "splits": {"train": "0:4"},
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": {
            CAMERA: {"dtype": "video", "shape": [3, 32, 32], "names": ["channels", "height", "width"]},
            "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["x", "y"]}},
            "action.gripper": {"dtype": "float64", "shape": [1]},
        },
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def frame_numbers(folder, split="train"):
    return [[number_of(s["observation"]["top"]) for s in e["steps"]] for e in read_episodes(folder, split)]


def test_each_step_gets_its_own_frame_task_and_numbers(source, convert):
    folder = convert(source)
    assert folder.parts[-2:] == ("my_robot_2", "1.0.0")
    episodes = read_episodes(folder)
    assert [episode["episode_metadata"]["episode_index"] for episode in episodes] == [0, 1, 2, 3]
    steps = [step for episode in episodes for step in episode["steps"]]
    assert len(steps) == STARTS[-1]
    for row, step in enumerate(steps):
        assert number_of(step["observation"]["top"]) == row
        assert step["language_instruction"] == (b"odd" if row % 2 else b"even")
        assert (step["action"].tolist(), step["action.gripper"]) == ([row, 0.5], row + 2.0**-40)
        assert (step["is_first"], step["is_last"]) == (row in STARTS, row + 1 in STARTS)


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_files_that_lerobot_wrote(shared_data, convert, version):
    source = shared_data / "lerobot" / version
    rows = pq.read_table(sorted(source.glob("data/*/*")), partitioning=None).to_pylist()
    steps = [step for episode in read_episodes(convert(source)) for step in episode["steps"]]
    for step, row in zip(steps, rows, strict=True):
        assert step["language_instruction"].decode() == f"t{row['task_index']}"
        for key in ("action", "mat", "flag"):
            assert step[key].tolist() == row[key]
        pictures = step["observation"]
        for key in {"b", "di"} & pictures.keys():
            stored = np.array(Image.open(io.BytesIO(row[f"observation.images.{key}"]["bytes"])))
            np.testing.assert_array_equal(pictures[key].squeeze(), stored)
        assert np.abs(pictures["a"].astype(int) - pictures["b"]).max() <= 3
        if version == "v3.0":
            assert np.abs(pictures["d"].astype(int) - pictures["di"].clip(10, 10_000)).max() <= 2


def test_a_video_is_decoded_once_and_only_if_it_is_needed(source, convert, monkeypatch):
    decoded, data = [], video.Clip.data
    monkeypatch.setattr(
        video.Clip, "data", lambda clip, n: decoded.append((clip.episode_index, n)) or data(clip, n)
    )
    convert(source, mods="drop_features('top')")
    assert main(["stats", str(source), "--n_workers=1"]) == 0
    assert main(["verify", str(source), "--n_workers=1"]) == 0
    assert decoded == []
    convert(source, mods="resize_and_jpeg_encode(size=16,keys='top')")
    assert len(set(decoded)) == len(decoded) >= STARTS[-1]


def test_splits_follow_their_ranges_and_nothing_is_dropped_unsaid(source, tmp_path):
    def change(info):
        info["splits"] = {"train": "0:1", "val": "1:3", "test": "9:9"}
        info["features"]["sound"] = {"dtype": "audio", "shape": [1]}

    edit_json(source / "meta/info.json", change)
    edit_table(source / DATA, secret=range(STARTS[-1]))
    edit_table(source / EPISODES, success=[True] * 4)
    (source / "meta/subtasks.parquet").write_text("x")
    (source / "LICENSE").write_text("Free.")
    summary = convert_dataset(source, tmp_path / "out", n_workers=1)
    assert summary.splits == {"train": 2, "val": 2}
    assert frame_numbers(summary.path, "val") == [list(range(5, 14)), [14]]
    assert (tmp_path / "out/my_robot_2/1.0.0/LICENSE").read_text() == "Free."
    for words in ("leave out 1 episode", "sound (audio", "secret", "success", "meta/subtasks.parquet"):
        assert any(words in warning for warning in summary.warnings), words


def test_names_of_numbers_survive_a_change_of_version(source, convert):
    edit_json(source / "meta/info.json", lambda info: info.update(robot_type="so100"))
    info = read_json(convert(source, "lerobot-v2.1") / "meta/info.json")
    assert (info["robot_type"], info["features"]["action"]["names"]) == ("so100", {"motors": ["x", "y"]})


def cut(file, share=0.8):
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])


def garble_last_frames(file):
    data = file.read_bytes()
    file.write_bytes(data[:-150] + b"\xff" * 150)


ROWS = range(STARTS[-1])
DAMAGE = {
    "dropped frame": (lambda f: write_video(f / VIDEO, [n for n in ROWS if n != 20]), "no frame for step 5"),
    "short video": (
        lambda f: write_video(f / VIDEO, ROWS[:-1]),
        "11 frames of this episode, and the table has 12",
    ),
    "cut video": (lambda f: cut(f / VIDEO, 0.95), "no frame for step"),
    "garbled video": (lambda f: garble_last_frames(f / VIDEO), "file-007.mp4 is corrupt"),
    "wrong length": (lambda f: edit_table(f / EPISODES, length=[5, 9, 1, 13]), "holds 12 rows"),
    "unknown task": (lambda f: edit_table(f / DATA, task_index=[0] * 26 + [5]), "task_index 5"),
    "ragged vector": (lambda f: edit_table(f / DATA, action=[[1, 2]] * 26 + [[1]]), "from 1 to 2 values"),
    "empty cell": (lambda f: edit_table(f / DATA, action=[[1, 2]] * 26 + [[1, None]]), "empty cells"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_costs_only_its_episode(source, convert, capsys, kind):
    damage, message = DAMAGE[kind]
    damage(source)
    with pytest.raises(DataError, match=rf"episode_index 3\).*{message}"):
        convert(source)
    assert len(read_examples(convert(source, on_error="skip"))) == 3
    capsys.readouterr()
    assert main(["verify", str(source), "--deep", "--n_workers=1"]) == 1
    report = "".join(capsys.readouterr())
    assert message in report and set(re.findall(r"\(episode_index (\d)\)", report)) <= {"3"}
    assert main(["inspect", str(source)]) == 0


def edit_info(**changes):
    return lambda folder: edit_json(folder / "meta/info.json", lambda info: info.update(changes))


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
FAULTS = {
    "no video": (lambda f: (f / VIDEO).unlink(), f"lacks these files:\n.*{VIDEO}"),
    "no data": (lambda f: (f / DATA).unlink(), f"lacks these files:\n.*{DATA}"),
    "no tasks": (lambda f: (f / "meta/tasks.parquet").unlink(), "tasks.parquet is missing"),
    "no episodes": (lambda f: shutil.rmtree(f / "meta/episodes"), "lists 0 episodes"),
    "video pointer": (lambda f: (f / VIDEO).write_text(POINTER), f"{VIDEO} is a Git LFS pointer"),
    "table pointer": (lambda f: (f / EPISODES).write_text(POINTER), f"{EPISODES}: it is a Git LFS pointer"),
    "error page": (lambda f: (f / VIDEO).write_text("<html>" + "x" * 900), "is an HTML"),
    "cut data": (lambda f: cut(f / DATA), "corrupt or truncated"),
    "old version": (edit_info(codebase_version="v1.6"), "version v1.6"),
    "no features": (edit_info(features=None), "info.json does not describe"),
    "no rate": (edit_info(fps=0), "its fps is 0"),
    "outside": (edit_info(data_path="../other.parquet"), "outside the dataset"),
    "unknown field": (
        edit_info(data_path="{part}.parquet"),
        "info.json .* 'part' is none of v3.0's, chunk_index, file_index",
    ),
    "bad split": (edit_info(splits={"train": "all"}), "is not a name with a range"),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_faulty_file_is_named(source, convert, kind):
    fault, message = FAULTS[kind]
    fault(source)
    with pytest.raises(RldsModError, match=message):
        convert(source)


@pytest.mark.parametrize("name", [VIDEO, DATA])
def test_a_failing_disk_is_not_skipped_as_damage(source, convert, monkeypatch, name):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise OSError(errno.EIO, "Input/output error")

    opened = LocalLocation.open
    monkeypatch.setattr(
        LocalLocation,
        "open",
        lambda file, *sizes, **more: (
            Failing(file.read_bytes()) if file.url.endswith(name) else opened(file, *sizes, **more)
        ),
    )
    with pytest.raises((OSError, RldsModError), match="Input/output error") as raised:
        convert(source, on_error="skip")
    assert "damaged" not in str(raised.value)


def test_a_touched_source_is_done_and_a_changed_one_is_not(source, tmp_path):
    convert_dataset(source, tmp_path / "out", n_workers=1)
    os.utime(source / VIDEO, (1, 1))
    assert convert_dataset(source, tmp_path / "out", n_workers=1).status == "already_done"
    write_table(source / "meta/tasks.parquet", {"task_index": [0, 1], "task": ["new", "odd"]})
    with pytest.raises(RldsModError, match="have changed"):
        convert_dataset(source, tmp_path / "out", n_workers=1)


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_the_reports_take_an_export(robot, convert, capsys, to):
    exported = convert(robot, to, fps=5, splits="val")
    capsys.readouterr()
    assert main(["inspect", str(exported), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["splits"]["val"]["episodes"], report["steps_per_episode"]["max"]) == (3, 3)
    assert main(["verify", str(exported), "--deep", "--n_workers=1"]) == 0
    video = max(exported.rglob("*.mp4"))
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"lavf"))
    assert main(["verify", str(exported), "--n_workers=1"]) == 1
    assert video.name in "".join(capsys.readouterr())


def test_images_have_the_size_and_type_that_they_are_stored_with(source, convert):
    def tiff(pixels):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "tiff")
        return {"bytes": file.getvalue(), "path": None}

    planes = [np.full((6, 8), row, np.uint16) for row in ROWS]
    edit_table(source / DATA, **{"../depth": list(map(tiff, planes))})
    declared = {"../depth": {"dtype": "image", "shape": [8, 6, 1]}}
    edit_json(source / "meta/info.json", lambda info: info["features"].update(declared))
    exported = convert(source, "lerobot")
    assert read_json(exported / "meta/info.json")["features"]["...depth"]["shape"] == [6, 8, 1]
    for last, message in ((planes[-1].T, "a frame is 8x6"), (planes[-1] + np.float32(0.5), "holds float32")):
        edit_table(source / DATA, **{"../depth": list(map(tiff, [*planes[:-1], last]))})
        with pytest.raises(DataError, match=message):
            convert(source)


def test_frame_index_may_be_absent_as_in_the_datasets_of_gr00t(source, convert):
    columns = pq.read_table(source / DATA).drop_columns(["frame_index"]).to_pydict()
    write_table(source / DATA, columns | {"index": ROWS})
    assert frame_numbers(convert(source)) == [list(ROWS[a:b]) for a, b in itertools.pairwise(STARTS)]
    edit_table(source / DATA, index=ROWS[::-1])
    with pytest.raises(DataError, match="not in the order of index"):
        convert(source)


def declare(source, features):
    edit_json(source / "meta/info.json", lambda info: info["features"].update(features))


@pytest.mark.parametrize("keys", [["language_instruction"], ["language_instruction", "task"]])
def test_a_column_of_instructions_does_not_replace_the_tasks(source, convert, keys):
    edit_table(source / DATA, **dict.fromkeys(keys, ["other"] * len(ROWS)))
    declare(source, {key: {"dtype": "string", "shape": [1]} for key in keys})
    exported = convert(convert(source, "lerobot-v2.1"), "lerobot")
    tasks = pq.read_table(exported / "meta/tasks.parquet")["task"].to_pylist()
    data = pq.read_table(exported / "data/chunk-000/file-000.parquet").to_pydict()
    assert [tasks[number] for number in data["task_index"]] == [("even", "odd")[row % 2] for row in ROWS]
    assert data["language_instruction"] == ["other"] * len(ROWS)


def test_cameras_keep_their_order_when_the_version_changes(source, convert):
    second = "observation.images.arm"
    shutil.copytree(source / "videos" / CAMERA, source / "videos" / second)
    columns = pq.read_table(source / EPISODES).to_pydict()
    edit_table(source / EPISODES, **{key.replace(CAMERA, second): rows for key, rows in columns.items()})
    declare(source, {second: {"dtype": "video", "shape": [32, 32, 3]}})
    features = read_json(convert(source, "lerobot-v2.1") / "meta/info.json")["features"]
    assert list(features)[:4] == [CAMERA, "action", "action.gripper", second]


def test_numbers_shaped_as_a_picture_stay_numbers_when_the_version_changes(source, convert):
    touch = np.random.default_rng(0).integers(256, size=(len(ROWS), 16, 16, 3)).tolist()
    edit_table(source / DATA, touch=touch)
    declare(source, {"touch": {"dtype": "uint8", "shape": [16, 16, 3]}})
    files = sorted(convert(source, "lerobot-v2.1").glob("data/*/*"))
    assert pq.read_table(files, partitioning=None)["touch"].to_pylist() == touch


@pytest.mark.parametrize(
    ("matrix", "is_full"), list(itertools.product(["bt709", "smpte170m"], [False, True]))
)
def test_colours_follow_the_matrix_and_range_that_the_video_states(matrix, is_full):
    colour = np.array([200, 40, 60])
    weights = np.array([0.2126, 0.7152, 0.0722] if matrix == "bt709" else [0.299, 0.587, 0.114])
    luma = colour @ weights
    blue, red = ((colour[c] - luma) / (2 - 2 * weights[c]) for c in (2, 0))
    values = np.array([luma, blue, red]) * (1 if is_full else np.array([219, 224, 224]) / 255)
    planes = (
        np.rint(values + np.array([0 if is_full else 16, 128, 128])).astype(np.uint8).repeat([1024, 256, 256])
    )
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 32, 32, "yuv420p", Fraction(1, 30)
    encoder.options = {"qp": "1", "colorspace": matrix, "color_range": "pc" if is_full else "tv"}
    frame = av.VideoFrame.from_ndarray(planes.reshape(48, 32), "yuv420p")
    (packet,) = map(bytes, encoder.encode(frame) + encoder.encode(None))
    rows = np.array([(0, len(packet), 0, 0, 1, True, video.packet_checksum(packet))], video.PACKET)
    stream = video.VideoStream("video", "h264", "h264", b"", Fraction(1, 30), "yuv420p", (32, 32, 3), "uint8")
    pixels = video.VideoFrame(video.Clip(stream, rows, lambda *_: packet), 0).pixels()
    assert np.abs(pixels - colour).max() <= 3


def test_colours_follow_tags_that_only_the_container_states(source):
    with av.open(str(source / VIDEO)) as old:
        count, size = old.streams.video[0].frames, (old.streams.video[0].height, old.streams.video[0].width)
        rate = old.streams.video[0].average_rate
    with av.open(str(source / VIDEO), "w") as container:  # MPEG-4's own packets have no place for them.
        stream = container.add_stream("mpeg4", rate, height=size[0], width=size[1], pix_fmt="yuv420p")
        context = stream.codec_context
        context.colorspace = context.color_primaries = context.color_trc = context.color_range = 1
        area = size[0] * size[1]
        planes = np.array([80, 120, 198], np.uint8).repeat([area, area // 4, area // 4]).reshape(-1, size[1])
        for _ in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode(None))
    # By BT.709. The usual matrix would give (186, 21, 58).
    assert np.abs(open_dataset(source)["train"][0][CAMERA][0] - np.array([200, 39, 58])).max() <= 3

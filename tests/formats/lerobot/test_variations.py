"""Sound datasets as other writers leave them, and the faults that must be named."""

import io
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot import table_reading
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.source import Span
from rlds_dataset_mod.images.video import VideoFrame
from rlds_dataset_mod.reports.scan.camera_checks import camera_findings
from tests.formats.lerobot.frames import number_of, numbered_frame
from tests.formats.lerobot.test_import import (
    CAMERA,
    DATA,
    EPISODES,
    LENGTHS,
    POINTER,
    ROWS,
    STARTS,
    VIDEO,
    cut,
    declare,
    edit_table,
    source,  # noqa: F401
    write_table,
    write_video,
)
from tests.support import edit_json, photo, read_examples, read_json

EXPECTED = [list(range(start, start + length)) for start, length in zip(STARTS, LENGTHS, strict=False)]
STEPS = np.concatenate([np.arange(length) for length in LENGTHS])


@pytest.fixture
def folder(source):  # noqa: F811
    return source


def episodes_of(folder):
    opened = open_source(folder)
    return [stored.open(opened.schema) for stored in opened.read(Span("train", 0, opened.count("train")))]


def frame_numbers(folder):
    cameras = (example["steps/observation/top"].bytes_list.value for example in read_examples(folder))
    return [[number_of(np.array(Image.open(io.BytesIO(file)))) for file in files] for files in cameras]


def converted(folder, **options):
    target = folder.parent / f"target{len(list(folder.parent.iterdir()))}"
    summary = convert_dataset(folder, target, n_workers=1, **options)
    return summary.path, "\n".join(summary.warnings)


def encode(file, codec, pixel_format, frames, **options):
    with av.open(file, "w") as video:
        stream = video.add_stream(codec, 30, options=options)
        stream.pix_fmt = pixel_format
        for number, frame in enumerate(frames):
            if not number:
                stream.height, stream.width = frame.height, frame.width
            frame.pts, frame.time_base = number, Fraction(1, 30)
            video.mux(stream.encode(frame))
        video.mux(stream.encode(None))


def rgb_frames(pictures):
    return (av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24") for picture in pictures)


def test_frames_are_those_of_a_plain_decoder_in_any_order_and_on_threads(folder):
    with av.open(folder / VIDEO) as video:
        expected = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    cells = [cell for e in episodes_of(folder) for cell in e.column(e.schema.leaf("top")).cells()]
    assert {cell.header()[:3] for cell in cells} == {("h264", 32, 32)}
    order = [*reversed(ROWS), *random.Random(0).choices(ROWS, k=100)]
    with ThreadPoolExecutor(3) as pool:
        for row, pixels in zip(order, pool.map(lambda row: cells[row].value(), order), strict=True):
            np.testing.assert_array_equal(pixels, expected[row])


@pytest.mark.parametrize("settings", ["keyint=9:ref=3", "keyint=10:bframes=2:ref=8:b-pyramid=strict"])
def test_a_long_clip_with_open_keyframes_is_read_backwards_and_in_jumps(folder, settings):
    options = {"x264-params": f"{settings}:open-gop=1:scenecut=0:b-adapt=0"}
    encode(folder / VIDEO, "libx264", "yuv420p", rgb_frames(map(numbered_frame, range(100))), **options)
    edit_table(folder / EPISODES, length=[5, 9, 1, 85])
    steps = np.concatenate([STEPS[:15], range(85)])
    columns = {"timestamp": steps / 30, "frame_index": steps, "task_index": [0] * 100}
    columns |= {"episode_index": np.repeat(range(4), [5, 9, 1, 85])}
    write_table(folder / DATA, columns)
    episode = episodes_of(folder)[3]
    cells = episode.column(episode.schema.leaf("top")).cells()
    for step in [*range(84, -1, -1), *random.Random(0).choices(range(85), k=60)]:
        assert number_of(cells[step].value()) == 15 + step


@pytest.mark.parametrize("settings", ["keyint=8:bframes=0", "keyint=4:slices=2", "keyint=6"])
def test_intra_refresh_gives_the_frames_of_a_plain_decoder(folder, settings):
    scene, options = photo(32, 200), {"x264-params": f"{settings}:intra-refresh=1:scenecut=0"}
    encode(folder / VIDEO, "libx264", "yuv420p", rgb_frames(scene[:, t : t + 128] for t in ROWS), **options)
    with av.open(folder / VIDEO) as video:
        expected = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    cells = [cell for e in episodes_of(folder) for cell in e.column(e.schema.leaf("top")).cells()]
    for row in reversed(ROWS):
        np.testing.assert_array_equal(cells[row].value(), expected[row])


def test_the_schema_has_the_rate_robot_names_and_aliases(folder):
    edit_json(folder / "meta/info.json", lambda info: info.update(robot_type="so100"))
    schema = open_source(folder).schema
    assert (schema.fps, schema.robot, schema.leaf("action").names) == (30, "so100", ("x", "y"))
    assert schema.leaf(CAMERA).key == "steps/observation/top"


def test_ids_are_distinct_and_stay_when_the_folder_or_its_splits_change(folder):
    identities = [(episode.id, episode.origin) for episode in episodes_of(folder)]
    assert len({id for id, _ in identities}) == 4 and identities[3][1] == "My Robot-2#3"
    moved = shutil.copytree(folder, folder.parent / "moved", copy_function=shutil.copy)
    edit_json(moved / "meta/info.json", lambda info: info.update(splits={"val": "0:1", "train": "1:4"}))
    assert [episode.id for episode in episodes_of(moved)] == [id for id, _ in identities[1:]]


@pytest.mark.parametrize("has_modality", [False, True])
def test_annotations_are_the_tasks_that_they_index(folder, has_modality):
    columns = {"annotation.human.validity": [1] * 27, "annotation.score": [7] * 27, "goal": [0] * 27}
    edit_table(folder / DATA, **columns)
    declare(folder, {key: {"dtype": "int64", "shape": [1]} for key in columns})
    if has_modality:
        named = {"human.validity": {}, "human.goal": {"original_key": "goal"}}
        (folder / "meta/modality.json").write_text(json.dumps({"annotation": named}))
    stored = read_examples(converted(folder)[0])[0]
    assert stored["steps/annotation/human/validity"].bytes_list.value == [b"odd"] * 5
    assert stored["steps/annotation/score"].int64_list.value == [7] * 5
    assert stored["steps/goal"].bytes_list.value == [b"even"] * 5 * has_modality


def deep_frames(pixel_format, levels):
    for row in ROWS:
        frame = av.VideoFrame(32, 32, pixel_format)
        for plane, values in zip(frame.planes, (levels + row, 512, 512), strict=False):
            padded = np.zeros((plane.height, plane.line_size // 2), "<u2")
            padded[:, : plane.width] = values
            plane.update(padded)
        yield frame


@pytest.mark.parametrize(
    ("codec", "pixel_format", "scale"),
    [("libx265", "yuv420p10le", 1), ("ffv1", "gray12le", 4), ("ffv1", "gray16le", 64)],
)
def test_depth_keeps_every_stored_level(folder, codec, pixel_format, scale):
    levels = (np.arange(1024).reshape(32, 32) % 990) * scale
    options = (
        {"x265-params": "lossless=1:log-level=none", "preset": "ultrafast"} if codec == "libx265" else {}
    )
    encode(folder / VIDEO, codec, pixel_format, deep_frames(pixel_format, levels), **options)
    declare(folder, {CAMERA: {"dtype": "video", "shape": [32, 32, 3], "info": {"video.is_depth_map": True}}})
    assert open_source(folder).schema.leaf("top").role == "depth"
    examples = read_examples(converted(folder)[0])
    files = [file for example in examples for file in example["steps/observation/top"].bytes_list.value]
    for row, file in zip(ROWS, files, strict=True):
        np.testing.assert_array_equal(Image.open(io.BytesIO(file)), levels + row)


def test_colour_of_ten_bits_is_not_cut_to_eight(folder):
    levels = 100 + np.arange(1024).reshape(32, 32) % 800
    encode(folder / VIDEO, "ffv1", "yuv444p10le", deep_frames("yuv444p10le", levels))
    frame = episodes_of(folder)[0]["top"][0]
    assert frame.shape == (32, 32, 3) and len(np.unique(frame[..., 1])) == 800


def test_ffv1_is_read(folder):
    encode(folder / VIDEO, "ffv1", "bgr0", rgb_frames(map(numbered_frame, ROWS)))
    np.testing.assert_array_equal(episodes_of(folder)[3]["top"][2], numbered_frame(17))


def test_a_video_has_the_size_that_it_is_stored_with(folder):
    declare(folder, {CAMERA: {"dtype": "video", "shape": [48, 64, 3]}})
    output, warnings = converted(folder)
    assert frame_numbers(output) == EXPECTED and "declared 48x64 but stored as 32x32" in warnings


def test_to_timestamp_may_be_the_last_frames_own_time(folder):
    times = {"from_timestamp": STARTS[:-1] / 30, "to_timestamp": (STARTS[1:] - 1) / 30}
    edit_table(folder / EPISODES, **{f"videos/{CAMERA}/{key}": values for key, values in times.items()})
    output, warnings = converted(folder)
    assert frame_numbers(output) == EXPECTED and "frames" not in warnings


def test_no_episode_takes_a_frame_of_the_next(folder):
    starts = STARTS - [0, 0, 1, 1, 1]
    write_video(folder / VIDEO, ROWS[:-1])
    times = {"from_timestamp": starts[:-1] / 30, "to_timestamp": starts[1:] / 30}
    edit_table(folder / EPISODES, **{f"videos/{CAMERA}/{key}": values for key, values in times.items()})
    with pytest.raises(DataError, match=r"episode_index 1\).*8 frames of this episode"):
        converted(folder)


@pytest.mark.parametrize(
    "timestamps", [(STEPS + 1) / 30, STEPS / 30 * 1.08, STEPS / 30 * 0.92, STEPS * np.nan]
)
def test_one_frame_for_each_row_is_matched_by_position(folder, timestamps):
    edit_table(folder / DATA, timestamp=timestamps)
    output, warnings = converted(folder)
    assert frame_numbers(output) == EXPECTED and "matched by position" in warnings
    with pytest.raises(DataError, match="--match_frames=position"):
        converted(folder, match_frames="time")


def test_position_takes_the_first_frames_where_there_are_more(folder):
    write_video(folder / VIDEO, range(29))
    edit_table(folder / EPISODES, **{f"videos/{CAMERA}/to_timestamp": [*STARTS[1:4] * 0.0332, 29 / 30]})
    edit_table(folder / DATA, timestamp=STEPS * 0.0)
    with pytest.raises(DataError, match=r"14 frames.*--match_frames=position"):
        converted(folder)
    output, warnings = converted(folder, match_frames="position")
    assert frame_numbers(output) == EXPECTED and "no row of the tables refers to" in warnings


def test_late_timestamps_are_warned_of_by_verify_too(folder, capsys):
    edit_table(folder / DATA, timestamp=STEPS / 30 + STEPS % 2 * 0.001)
    assert "lerobot refuses" in converted(folder)[1]
    capsys.readouterr()
    assert main(["verify", str(folder), "--deep", "--n_workers=1"]) == 0
    assert capsys.readouterr().err.count("not those of evenly spaced steps") == 1


def test_a_camera_without_files_is_needed_only_until_it_is_dropped(folder, capsys):
    other = "observation.images.arm"
    columns = pq.read_table(folder / EPISODES).to_pydict()
    edit_table(folder / EPISODES, **{key.replace(CAMERA, other): rows for key, rows in columns.items()})
    declare(folder, {other: {"dtype": "video", "shape": [32, 32, 3]}})
    output, _ = converted(folder, mods=f"subsample_steps(2),drop_features('{other}')")
    assert frame_numbers(output) == [numbers[::2] for numbers in EXPECTED]
    for to in ("rlds", "same"):
        with pytest.raises(RldsModError, match=rf"(?s)lacks these files.*drop_features\('{other}'\)"):
            converted(folder, to=to, on_error="skip")
    capsys.readouterr()
    assert main(["verify", str(folder), "--n_workers=1"]) == 1
    assert f"videos/{other}/chunk-000/file-007.mp4" in capsys.readouterr().out
    assert main(["inspect", str(folder)]) == 0


@pytest.mark.parametrize("fault", ["lacks these files", "Git LFS pointer"])
def test_a_camera_that_lacks_some_files_is_needed_only_until_it_is_dropped(folder, fault):
    edit_table(folder / EPISODES, **{f"videos/{CAMERA}/file_index": [7, 7, 8, 8]})
    if "LFS" in fault:
        (folder / VIDEO.replace("007", "008")).write_text(POINTER)
    for to in ("same", "rlds"):
        output, _ = converted(folder, to=to, mods=f"drop_features('{CAMERA}')")
        assert [episode["action"][:, 0].tolist() for episode in episodes_of(output)] == EXPECTED
    for mods in (None, "subsample_steps(2)", "rename_feature(old='top', new='other')"):
        with pytest.raises(RldsModError, match=rf"(?s)({fault}|is missing).*--allow_missing_shards"):
            converted(folder, mods=mods, on_error="skip")


def test_the_episodes_before_a_crash_are_saved(folder):
    table, last = pq.read_table(folder / EPISODES), folder / EPISODES.replace("file-000", "file-001")
    pq.write_table(table[:2], folder / EPISODES)
    pq.write_table(table[2:], last)
    cut(last, 0.4)
    with pytest.raises(DataError, match=r"(?s)file-001.parquet.*no footer.*--on_error=skip"):
        converted(folder)
    output, _ = converted(folder, on_error="skip")
    assert frame_numbers(output) == EXPECTED[:2]
    assert len(read_json(f"{output}/provenance.json")["skipped"]) == 2


def test_what_cannot_be_read_without_a_guess_is_named(folder):
    edit_table(folder / DATA, force=[1.0] * 26 + [1e6])
    declare(folder, {"force": {"dtype": "float16", "shape": [1]}})
    with pytest.raises(DataError, match=r"force: it holds 1e\+06, which the declared float16 cannot"):
        converted(folder)
    write_table(folder / "meta/tasks.parquet", {"task_index": [0, 1, 1, 0], "task": ["a", "b", "b", "c"]})
    with pytest.raises(RldsModError, match="task_index 0 is listed twice, as 'a' and as 'c'"):
        converted(folder)
    edit_json(folder / "meta/info.json", lambda info: info.update(storage_format="lance"))
    with pytest.raises(RldsModError, match="in Lance tables"):
        converted(folder)


@pytest.mark.parametrize("row_group_size", [4, 100])
def test_a_shuffle_parses_the_footer_once(folder, monkeypatch, row_group_size):
    write_table(folder / DATA, pq.read_table(folder / DATA).to_pydict(), row_group_size=row_group_size)
    parsed, parse = [], pq.ParquetFile

    def counted(file, metadata=None):
        parsed.append(file.location.url.endswith(DATA) and metadata is None)
        return parse(file, metadata=metadata)

    monkeypatch.setattr(table_reading.pq, "ParquetFile", counted)
    numbers = frame_numbers(converted(folder, shuffle=True, seed=1)[0])
    assert sorted(numbers) == EXPECTED != numbers and sum(parsed) == 1


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"g": "2"}),
        ("libx264", {"g": "250", "crf": "12"}),
        ("libx264", {"g": "1"}),
        ("libsvtav1", {"g": "2"}),
    ],
)
def test_scan_finds_a_freeze_in_the_middle_and_decodes_little_of_a_sound_video(
    folder, tmp_path, monkeypatch, codec, options
):
    steps, scene = np.tile(np.arange(120), 4), photo(64, 200)
    moving = [scene[:, t : t + 64] for t in range(120)]
    frozen, blank = [moving[min(t, 41) if t < 85 else t] for t in range(120)], [moving[0] * 0] * 120
    one_picture = [*blank[:70], moving[0], *blank[71:]]
    monkeypatch.setenv("SVT_LOG", "1")
    encode(folder / VIDEO, codec, "yuv420p", rgb_frames(moving + frozen + blank + one_picture), **options)
    times = {"from_timestamp": [0.0, 4, 8, 12], "to_timestamp": [4.0, 8, 12, 16]}
    edit_table(folder / EPISODES, length=[120] * 4, **{f"videos/{CAMERA}/{k}": v for k, v in times.items()})
    action = np.random.default_rng(0).normal(size=(480, 2)).tolist()
    columns = {"timestamp": steps / 30, "episode_index": np.arange(480) // 120, "task_index": [0] * 480}
    write_table(folder / DATA, columns | {"action": action, "action.gripper": [0.0] * 480})
    decoded, pixels = [], VideoFrame.pixels
    monkeypatch.setattr(VideoFrame, "pixels", lambda f: decoded.append(f.clip.episode_index) or pixels(f))
    assert main(["scan", str(folder), f"--out={tmp_path / 'scan.jsonl'}", "--n_workers=1"]) == 0
    findings = [json.loads(line)["findings"] for line in (tmp_path / "scan.jsonl").read_text().splitlines()]
    assert [text.partition(" ")[0] for text in findings] == [
        "",
        "frozen_camera",
        "blank_camera",
        "frozen_camera",
    ]
    assert decoded.count(0) <= 12


def test_a_freeze_is_found_though_every_second_frame_has_a_few_other_pixels():
    still, speckled = photo(64, 64), photo(64, 64).copy()
    speckled[5, 5:8] ^= 64
    leaf = Leaf(("camera",), shape=still.shape, dtype=still.dtype)
    for frames, found in (([still, speckled] * 8, 1), ([still, still[::-1]] * 8, 0)):
        findings = camera_findings(Column(leaf, np.stack(frames)), np.zeros(16), np.ones(16, bool), deep=True)
        assert sum("the same frame" in finding.detail for finding in findings) == found

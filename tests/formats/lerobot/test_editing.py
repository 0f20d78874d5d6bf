"""LeRobot to LeRobot: what no mod touches keeps its pixels, its declaration and its statistics."""

import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import pytest

from rlds_dataset_mod import convert_dataset, merge_datasets, open_dataset
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.writing import sink, video_files
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeMod, StepFilter
from tests.formats.lerobot.frames import number_of
from tests.formats.lerobot.recordings import (
    ENCODERS,
    TOP,
    WRIST,
    data_of,
    episodes_of,
    frames_of,
    info_of,
    record,
    sentences_of,
)
from tests.formats.lerobot.test_export import all_files
from tests.support import edit_json, psnr, read_json

VERSIONS = pytest.mark.parametrize("version", ["v3.0", "v2.1"])
WITHOUT_THE_SECOND = "train[:1]+train[2:]"


class KeepSteps(StepFilter):
    def __init__(self, start, stop):
        self.start, self.stop = start, stop

    def keep_steps(self, episode):
        steps = np.arange(episode.num_steps)
        return (self.start <= steps) & (steps < self.stop)


class DoubleActions(EpisodeMod):
    KEEPS_NAMES = True

    def edit(self, episode):
        episode["action"] = 2 * episode["action"]


class StandStill(EpisodeMod):
    def edit(self, episode):
        episode["action"] = 0 * episode["action"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Each kind of recording is made once. Tests that change one copy it first."""
    return functools.cache(lambda *args, **kw: record(tmp_path_factory.mktemp("day") / "robot", *args, **kw))


@pytest.fixture
def merge(tmp_path):
    def run(*sources, **options):
        options = {"to": "same", "n_workers": 1, **options}
        return Path(merge_datasets(list(sources), tmp_path / "merged", "robot", **options).path)

    return run


def frames_by_number(*folders):
    pairs = (zip(data_of(folder)["action"], frames_of(folder), strict=True) for folder in folders)
    return {int(action[0]): frame for pair in pairs for action, frame in pair}


def assert_exact(output, *sources, camera=TOP):
    before = frames_by_number(*sources)
    expected = [before[int(state[0])] for state in data_of(output)["observation.state"]]
    np.testing.assert_array_equal(frames_of(output, camera), expected)


def numbers_in(folder, camera=TOP):
    numbers = [number_of(frame) for frame in frames_of(folder, camera)]
    assert numbers == [state[0] for state in data_of(folder)["observation.state"]]
    return numbers


def packets_in(file):
    with av.open(file) as video:
        return [bytes(packet) for packet in video.demux(video=0) if packet.size]


@VERSIONS
def test_deleting_an_episode_changes_nothing_else(recorded, convert, version, capsys):
    source = recorded(version, "av1")
    output = convert(source, "same", splits=WITHOUT_THE_SECOND)
    assert f"{TOP}: copied in 2 episodes." in capsys.readouterr().out
    assert_exact(output, source)
    before, after = info_of(source), info_of(output)
    assert json.dumps(after["features"]) == json.dumps(before["features"])
    for key in ("codebase_version", "robot_type", "fps", "lab"):
        assert after[key] == before[key]
    assert (after["total_episodes"], after["total_frames"]) == (2, 20)
    assert list(data_of(output)) == list(data_of(source))
    assert data_of(output)["index"] == list(range(20))
    for column in ("task_index", "annotation.human.words"):
        sentences = sentences_of(source, column)
        assert sentences_of(output, column) == sentences[:9] + sentences[17:]
    for old, new in zip(episodes_of(source)[::2], episodes_of(output), strict=True):
        kept = [key for key in old if key.startswith("stats/") or key in ("by", "tasks", "length")]
        assert {key: new[key] for key in kept} == {key: old[key] for key in kept}
    assert not {"origin.json", "modality.json"} & {file.name for file in output.rglob("*")}
    videos = sorted(output.glob(f"videos/**/{TOP}/**/*.mp4"))
    if version == "v2.1":
        originals = sorted(source.glob(f"videos/*/{TOP}/*"))[::2]
        assert [file.read_bytes() for file in videos] == [file.read_bytes() for file in originals]
    else:
        (video,), packets = videos, packets_in(next(source.glob(f"videos/{TOP}/*/*")))
        assert packets_in(video) == packets[:9] + packets[17:]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_trimming_and_shuffling_copy_every_kind_of_stream(recorded, convert, encoder, capsys):
    source = recorded("v3.0", encoder)
    output = convert(source, "same", mods=[KeepSteps(3, 8)], shuffle=True, seed=1)
    assert f"{TOP}: copied in 3 episodes." in capsys.readouterr().out
    assert sorted(numbers := numbers_in(output)) == [16 * e + t for e in range(3) for t in range(3, 8)]
    assert numbers != sorted(numbers)
    assert_exact(output, source)
    assert_exact(convert(output, "same", mods=[KeepSteps(1, 3)]), source)
    # The camera's statistics are now those of the frames that are left.
    mean = np.ravel(episodes_of(output)[0][f"stats/{TOP}/mean"])
    np.testing.assert_allclose(mean, np.mean(frames_of(output)[:5], (0, 1, 2)) / 255, atol=0.01)


@pytest.mark.parametrize("encoder", ["h264 with B-frames", "h264 with open groups", "hevc"])
def test_episodes_that_were_encoded_as_one_stream_keep_their_frames(recorded, convert, encoder):
    source = recorded("v3.0", encoder, as_one_run=True)
    output = convert(source, "same", shuffle=True, seed=1)
    assert len(numbers_in(output)) == 28
    if encoder == "h264 with B-frames":
        assert_exact(output, source)
    assert len(numbers_in(convert(source, "lerobot-v2.1"))) == 28


@pytest.mark.parametrize("encoder", ["av1", "h264 with B-frames"])
def test_the_versions_turn_into_each_other_without_encoding(recorded, convert, encoder):
    source = recorded("v2.1", encoder)
    newer = convert(source, "lerobot")
    back = convert(newer, "lerobot-v2.1")
    for output in (newer, back):
        assert_exact(output, source)
        assert info_of(output)["features"] == info_of(source)["features"]
        assert sentences_of(output, "annotation.human.words") == sentences_of(
            source, "annotation.human.words"
        )
        assert episodes_of(output)[1][f"stats/{TOP}/mean"] == [[[0.25]]] * 3
    assert np.isfinite(episodes_of(newer)[0][f"stats/{TOP}/q99"]).all()


def test_in_v2_only_a_cut_between_keyframes_is_encoded(recorded, convert, capsys):
    source = recorded("v2.1", "h264")
    assert_exact(convert(source, "same", mods=[KeepSteps(2, 7)]), source)
    output = convert(source, "same", mods=[KeepSteps(3, 7)])
    assert "encoded in 3 episodes, because version v2.1 needs a cut at a keyframe" in capsys.readouterr().out
    assert numbers_in(output)[:5] == [3, 4, 5, 6, 19]
    assert b"crf=18.0" in packets_in(next(output.rglob("*.mp4")))[0]


@pytest.mark.parametrize("encoder", ["av1", "hevc"])
def test_only_the_edited_camera_is_encoded_and_it_keeps_its_codec(recorded, convert, encoder, capsys):
    source = recorded("v3.0", encoder)
    output = convert(source, "same", mods="resize_and_jpeg_encode(size=96,keys='wrist')")
    printed = capsys.readouterr().out
    assert f"{TOP}: copied without encoding" in printed
    assert f"{WRIST}: encoded as {encoder} again where resize_and_jpeg_encode changes its frames" in printed
    assert f"{WRIST}: encoded in 3 episodes, because a mod changed its frames." in printed
    assert_exact(output, source)
    assert len(numbers_in(output, WRIST)) == 28
    declared = info_of(output)["features"][WRIST]
    assert (declared["shape"], declared["info"]["video.width"]) == ([96, 96, 3], 96)
    with av.open(next(output.glob(f"videos/{WRIST}/*/*"))) as video:
        assert video.streams.video[0].codec.canonical_name == declared["info"]["video.codec"] == encoder
    row = episodes_of(output)[0]
    assert row[f"stats/{TOP}/mean"] == [[[0.5]]] * 3 != row[f"stats/{WRIST}/mean"]


def test_subsampling_keeps_the_colours_and_halves_the_rate(tmp_path, convert):
    source = record(tmp_path / "robot", lengths=[6], tags={"colorspace": 1, "color_range": 2})
    output = convert(source, "same", mods="subsample_steps(2)")
    info = info_of(output)
    assert info["fps"] == info["features"][TOP]["info"]["video.fps"] == 15
    assert psnr(frames_of(output, form="yuv420p"), frames_of(source, form="yuv420p")[::2]) > 38
    with av.open(next(output.rglob("*.mp4"))) as video:
        frame = next(video.decode(video=0))
    assert (frame.colorspace, frame.color_range) == (1, 2)


@pytest.mark.parametrize("encoder", ["h264 at a bit rate", "mpeg4"])
def test_a_stream_that_states_no_quality_keeps_its_detail(recorded, convert, encoder):
    source = recorded("v3.0", encoder)
    output = convert(source, "same", mods="subsample_steps(2)", max_episodes=1)
    # The frames' noise is about 39 dB, and the export's own quality would smooth it away.
    assert psnr(frames_of(output, form="yuv420p"), frames_of(source, form="yuv420p")[:9:2]) > 46


class HalveActions(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, dataset):
        def halve(step):
            return step | {"action": step["action"] / 2}

        return dataset.map(lambda episode: episode | {"steps": episode["steps"].map(halve)})


def test_a_tensorflow_mod_of_the_actions_leaves_the_videos_alone(recorded, convert):
    source = recorded("v3.0", "av1")
    output = convert(source, "same", mods=[HalveActions])
    assert_exact(output, source)
    row = episodes_of(output)[0]
    assert (row["by"], row[f"stats/{TOP}/mean"], row["stats/action/max"]) == (
        "Ada",
        [[[0.5]]] * 3,
        [4, 0, 0.5],
    )


def test_depth_of_ten_bits_keeps_every_level_when_it_is_encoded_again(recorded, convert, tmp_path):
    source, depth = (
        shutil.copytree(recorded("v2.1", "h264", (3,)), tmp_path / "robot"),
        "observation.images.depth",
    )
    levels = np.arange(3 * 64 * 64, dtype=np.uint16).reshape(3, 64, 64) % 1000
    (file := source / f"videos/chunk-000/{depth}/episode_000000.mp4").parent.mkdir()
    with av.open(file, "w") as video:
        stream = video.add_stream("libx265", 30, options={"x265-params": "lossless=1:log-level=error"})
        stream.width, stream.height, stream.pix_fmt = 64, 64, "yuv420p10le"
        for plane in levels:
            frame = av.VideoFrame(64, 64, "yuv420p10le")
            for target, values in zip(frame.planes, (plane, 512, 512), strict=True):
                np.frombuffer(target, "<u2").reshape(target.height, -1)[:, : target.width] = values
            video.mux(stream.encode(frame))
        video.mux(stream.encode(None))
    declared = {"dtype": "video", "shape": [64, 64, 3], "info": {"video.is_depth_map": True}}
    edit_json(source / "meta/info.json", lambda info: info["features"].update({depth: declared}))
    for mods, expected in {
        "subsample_steps(2)": levels[::2],
        "flip_images('horizontal','depth')": levels[..., ::-1],
    }.items():
        output = convert(source, "same", mods=mods)
        assert info_of(output)["features"][depth] == declared
        with av.open(next(output.glob(f"videos/*/{depth}/*"))) as video:
            planes = [np.frombuffer(bytes(frame.planes[0]), "<u2") for frame in video.decode(video=0)]
        np.testing.assert_array_equal([plane.reshape(64, -1)[:, :64] for plane in planes], expected)


def test_each_episode_keeps_its_id(recorded, convert):
    def identities(folder):
        return [(episode.id, episode.origin) for episode in open_dataset(folder)["train"]]

    source = recorded("v3.0", "av1")
    output = convert(source, "lerobot-v2.1", mods=[DoubleActions()], splits=WITHOUT_THE_SECOND)
    assert identities(convert(output, "same")) == identities(source)[::2]
    assert len(set(identities(source))) == 3


def test_an_added_feature_of_episodes_comes_back_beside_the_usual_flags(recorded, merge):
    sources = [recorded("v3.0", "h264", first=first) for first in (0, 64)]
    output = merge(*sources, source_key="day")
    assert info_of(output)["features"] == info_of(sources[0])["features"]
    episodes = list(open_dataset(output)["train"])
    assert len({episode["day"] for episode in episodes}) == 2 and episodes[0]["is_first"][0]


def test_an_explicit_video_decides(recorded, convert):
    source = recorded("v3.0", "av1")
    recoded = convert(source, "same", video="h264", max_episodes=1)
    assert info_of(recoded)["features"][TOP]["info"]["video.codec"] == "h264"
    assert b"x264" in packets_in(next(recoded.rglob("*.mp4")))[0]
    assert len(numbers_in(recoded)) == 9
    images = data_of(convert(source, "same", video="none", max_episodes=1))[TOP]
    assert [image["bytes"][1:4] for image in images] == [b"PNG"] * 9


def test_edited_numbers_get_new_statistics_and_a_renamed_camera_keeps_its_place(recorded, convert):
    source = recorded("v3.0", "av1")
    mods = [DoubleActions(), "rename_feature('wrist','observation/hand')"]
    output = convert(source, "same", mods=mods)
    assert_exact(output, source, camera="observation.images.hand")
    renamed = json.dumps(info_of(source)["features"]).replace("images.wrist", "images.hand")
    assert json.dumps(info_of(output)["features"]) == renamed
    assert episodes_of(output)[2]["stats/action/max"] == [84, -64, 2]
    assert episodes_of(output)[0]["stats/observation.images.hand/mean"] == [[[0.5]]] * 3
    stats = read_json(output / "meta/stats.json")
    assert stats["action"]["min"] == [0, -84, 2]
    assert np.ravel(stats[TOP]["mean"]) == pytest.approx([(9 / 2 + 8 / 4 + 11 / 6) / 28] * 3)


def test_a_merge_copies_what_can_share_a_dataset_and_encodes_the_rest(recorded, merge, capsys):
    kinds = {0: "h264", 64: "h264 with B-frames", 128: "av1"}
    sources = [recorded("v3.0", encoder, first=first) for first, encoder in kinds.items()]
    output = merge(*sources, shuffle=True)
    printed = capsys.readouterr().out
    assert f"{TOP}: copied in 6 episodes; encoded in 3 episodes, because the source has av1." in printed
    before = frames_by_number(*sources)
    for number, frame in zip(numbers_in(output), frames_of(output), strict=True):
        assert number >= 128 or np.array_equal(frame, before[number])
    # One file for each kind of stream, however the episodes alternate.
    assert len(list(output.glob(f"videos/{TOP}/*/*"))) <= 3
    assert info_of(output)["features"] == info_of(sources[0])["features"]
    tasks = [f"task {number // 64 * 64 + number % 64 // 16}" for number in numbers_in(output)]
    assert sentences_of(output) == tasks


def test_a_merge_keeps_colours_that_only_the_file_states(recorded, merge, tmp_path):
    tags = dict.fromkeys(("colorspace", "color_range", "color_primaries", "color_trc"), 1)
    sources = recorded("v3.0", "mpeg4"), record(tmp_path / "robot", "v3.0", "mpeg4", [3], 64, tags=tags)
    assert_exact(merge(*sources), *sources)


def test_trimming_corrects_the_count_of_a_constant_column(recorded, convert):
    whole = convert(recorded("v3.0", "av1"), "same", mods=[StandStill()], max_episodes=1)
    (row,) = episodes_of(convert(whole, "same", mods=[KeepSteps(2, 7)]))
    assert row["stats/action/count"] == [5]


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, FFmpeg needs a file with a name.")
def test_a_kill_could_leave_no_video_in_the_temporary_folder(recorded, convert, tmp_path, monkeypatch):
    source, finish, listings = recorded("v3.0", "av1"), video_files.Mp4Writer.finish, []
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(
        video_files.Mp4Writer, "finish", lambda *args: listings.append([*scratch.iterdir()]) or finish(*args)
    )
    convert(source, "same", max_episodes=1)
    assert listings == [[], []]


def test_a_merge_never_states_one_rate_for_two(recorded, merge, convert):
    source = recorded("v3.0", "av1")
    with pytest.raises(RldsModError, match="the sources have 10, 30 steps a second"):
        merge(source, slower := convert(source, "same", fps=10))
    assert_exact(slower, source)


def test_files_are_filled_up_to_the_sizes_that_the_source_states(recorded, convert, tmp_path):
    source = shutil.copytree(recorded("v3.0", "h264", (4,) * 8), tmp_path / "robot")
    whole = convert(source, "same")
    (video,), (_,) = whole.glob(f"videos/{TOP}/*/*"), whole.glob("data/*/*")
    limit = 0.6 * video.stat().st_size
    sizes = {"video_files_size_in_mb": limit / 2**20, "data_files_size_in_mb": 2000 / 2**20}
    edit_json(source / "meta/info.json", lambda info: info.update(sizes))
    output = convert(source, "same")
    files = list(output.glob(f"videos/{TOP}/*/*"))
    assert 2 <= len(files) <= 4 and all(file.stat().st_size <= limit for file in files)
    assert 2 <= len(list(output.glob("data/*/*"))) <= 4
    assert sizes.items() <= info_of(output).items()
    assert_exact(output, source)


def test_the_files_beside_the_data_come_along_and_are_corrected(recorded, tmp_path):
    source = shutil.copytree(recorded("v2.1", "av1"), tmp_path / "robot")
    quoted = "# Mine\n[meta/info.json](meta/info.json):\n```json\n{}\n```\nThanks.\n"
    modality = {
        "state": {"second": {"start": 1, "end": 2}, "first": {"start": 0, "end": 1}},
        "action": {"arm": {"start": 0, "end": 2}, "grip": {"start": 2, "end": 3, "absolute": True}},
        "video": {"ego": {"original_key": TOP}, "hand": {"original_key": WRIST}},
        "annotation": {"human.words": {}},
    }
    files = {"README.md": quoted.format("{}"), ".gitattributes": "*.mp4 lfs", "meta/norm.json": "[]"}
    for name, text in (files | {"meta/modality.json": json.dumps(modality)}).items():
        (source / name).write_text(text)
    (source / "meta/notes").mkdir()

    def edit(name, mods):
        summary = convert_dataset(source, tmp_path / name, "same", mods=mods, n_workers=1, max_episodes=1)
        return Path(summary.path), "\n".join(summary.warnings)

    output, warnings = edit("plain", None)
    card = quoted.format((output / "meta/info.json").read_text().strip())
    for name, text in (files | {"README.md": card, "meta/modality.json": json.dumps(modality)}).items():
        assert (output / name).read_text() == text
    assert "copied as they are: meta/norm.json" in warnings and "not copied: meta/notes" in warnings

    mods = ["drop_features('wrist')", "rename_feature('top','observation/front')"]
    output, warnings = edit("edited", [*mods, "concat_features(['action[2:]','action[:1]'],'action')"])
    assert info_of(output)["features"]["action"]["names"] == ["grip", "x"]
    assert read_json(output / "meta/modality.json") == modality | {
        "action": {"grip": {"start": 0, "end": 1, "absolute": True}},
        "video": {"ego": {"original_key": "observation.images.front"}},
    }
    assert list(read_json(output / "meta/modality.json")["state"]) == ["second", "first"]
    assert "loses action.arm, video.hand" in warnings


def test_annotations_keep_their_sentences_through_rlds(recorded, convert):
    source, column = recorded("v2.1", "av1"), "annotation.human.words"
    back = convert(convert(source, splits="train[1:]"), "lerobot-v2.1")
    assert sentences_of(back, column) == sentences_of(source, column)[9:]
    assert "human.words" in read_json(back / "meta/modality.json")["annotation"]


@VERSIONS
def test_resuming_and_job_arrays_give_the_same_bytes(recorded, convert, tmp_path, monkeypatch, version):
    source = recorded(version, "h264 with B-frames")
    expected, encode, seen = all_files(convert(source, "same")), sink.encode_episode, []

    def failing(episode, *others):
        seen.append(episode.index)
        if seen == [0, 1, 2]:
            raise RldsModError("stop")
        return encode(episode, *others)

    with monkeypatch.context() as patch:
        patch.setattr(sink, "encode_episode", failing)
        with pytest.raises(RldsModError, match="stop"):
            convert(source, "same", target_dir=tmp_path / "resumed")
        assert all_files(convert(source, "same", target_dir=tmp_path / "resumed")) == expected
    assert seen == [0, 1, 2, 2]
    for index in (1, 0):
        output = convert(source, "same", target_dir=tmp_path / "array", num_jobs=2, job_index=index)
    assert all_files(output) == expected


def test_a_video_that_lacks_frames_is_not_copied(recorded, convert, tmp_path):
    source = shutil.copytree(recorded("v2.1", "av1"), tmp_path / "robot")
    videos = sorted(source.glob(f"videos/*/{TOP}/*"))
    shutil.copy(videos[1], videos[0])
    with pytest.raises(DataError, match=r"episode_000000\.mp4"):
        convert(source, "same")
    output = convert(source, "same", on_error="skip")
    assert numbers_in(output) == [*range(16, 24), *range(32, 43)]


@VERSIONS
def test_lerobots_own_files_keep_every_declaration_image_and_statistic(shared_data, convert, version):
    source = shared_data / "lerobot" / version
    output = convert(source, "same")
    assert json.dumps(info_of(output)) == json.dumps(info_of(source))
    before, after = data_of(source), data_of(output)
    for key, declared in info_of(source)["features"].items():
        if declared["dtype"] == "image":
            assert [image["bytes"] for image in after[key]] == [image["bytes"] for image in before[key]]
        elif declared["dtype"] != "video":
            assert after[key] == before[key]
    for old, new in zip(episodes_of(source), episodes_of(output), strict=True):
        assert new.keys() == old.keys()
        for key in (key for key in old if key.startswith(("stats/observation", "stats/action"))):
            assert new[key] == old[key]
    if version == "v3.0":
        assert (
            read_json(output / "meta/stats.json")["action"] == read_json(source / "meta/stats.json")["action"]
        )

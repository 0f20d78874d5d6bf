import json
import resource
import subprocess
import sys
import tempfile

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.writing import cameras, parts, sink, statistics
from tests.formats.lerobot.frames import number_of, numbered_frame
from tests.formats.lerobot.recordings import data_of, frames_of, info_of
from tests.support import (
    F,
    psnr,
    read_episodes,
    read_examples,
    read_json,
    read_records,
    rlds_episode,
    rlds_features,
    shard_paths,
    write_dataset,
    write_records,
)

VERSIONS = pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])


def all_files(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def small_dataset(tmp_path, lengths=(2, 3), step=None, step_features=None, name="robot"):
    features = rlds_features({"camera": F.Image(shape=(32, 32, 3), encoding_format="jpeg")}, step_features)
    episodes = [
        rlds_episode(number, [{"camera": numbered_frame(8 * number + t)} for t in range(length)], step)
        for number, length in enumerate(lengths)
    ]
    return write_dataset(tmp_path / "data", features, {"train": episodes}, name=name)


@VERSIONS
def test_out_and_back_gives_equal_values_of_every_kind(varied, convert, to):
    back = convert(convert(varied, to, fps=5, video="none"))
    assert read_json(back / "features.json") == read_json(varied / "features.json")
    assert read_json(back / "dataset_info.json")["citation"] == "@misc{varied}"
    assert (back / "steps-phase.labels.txt").read_text().split() == ["reach", "grasp"]
    for split in ("train", "val"):
        np.testing.assert_equal(read_episodes(back, split), read_episodes(varied, split))


@VERSIONS
def test_with_video_only_colour_cameras_change(varied, convert, to):
    back = convert(convert(varied, to, fps=5))
    for before, after in zip(read_episodes(varied), read_episodes(back), strict=True):
        for old, new in zip(before["steps"], after["steps"], strict=True):
            for key in ("camera", "odd_camera", "tensor_camera"):
                assert number_of(new["observation"].pop(key)) == number_of(old["observation"].pop(key))
        np.testing.assert_equal(after, before)


def test_the_bridge_sample_goes_out_and_back(shared_data, convert):
    source = shared_data / "rlds/bridge_dataset/1.0.0"
    exported = convert(source, "lerobot", video="none")
    info = read_json(exported / "meta/info.json")
    assert (info["fps"], info["splits"]) == (5, {"train": "0:25", "val": "25:50"})
    back = convert(exported)
    for split in ("train", "val"):
        assert read_examples(back, split) == read_examples(source, split)
    lossy = convert(convert(source, "lerobot-v2.1", max_episodes=1))
    frames = [
        [step["observation"]["image_0"] for step in read_episodes(folder)[0]["steps"]]
        for folder in (source, lossy)
    ]
    assert psnr(*frames) > 26


def test_the_versions_convert_into_each_other_with_their_keys(shared_data, convert):
    source = shared_data / "lerobot/v2.1"
    result = convert(source, "lerobot")
    assert read_json(result / "meta/info.json")["fps"] == 10
    before, after = data_of(source), data_of(result)
    for key in before.keys() - {"observation.images.b"}:
        assert after[key] == before[key]


def test_the_run_says_where_each_key_goes_and_what_lerobot_will_not_see(varied, tmp_path, capsys):
    summary = convert_dataset(varied, tmp_path, "lerobot", fps=5, n_workers=1)
    printed, warnings = capsys.readouterr().out, "\n".join(summary.warnings)
    for key in {key.partition("/ragged")[0] for key in read_examples(varied)[0]}:
        assert f"  {key} -> " in printed
    assert "steps/timestamp -> rlds.timestamp" in printed
    for words in ("observation/points", "observation/words", "observation/objects", "val is 3:5"):
        assert words in warnings


def test_quantiles_are_those_of_the_whole_dataset(varied, convert):
    exported = convert(varied, "lerobot", fps=5)
    data, stats = data_of(exported), read_json(exported / "meta/stats.json")
    for key, width in {"observation.state": 2, "observation.pose": 3, "index": 1, "is_last": 1}.items():
        rows = np.array(data[key], float).reshape(-1, width)
        np.testing.assert_allclose(stats[key]["std"], rows.std(0))
        for percent in (1, 10, 50, 90, 99):
            np.testing.assert_allclose(stats[key][f"q{percent:02}"], np.percentile(rows, percent, 0))
    frames = np.array([numbered_frame(8 * n + t) for n in range(5) for t in range(n + 1)]) / 255
    camera = stats["observation.images.tensor_camera"]
    np.testing.assert_allclose(np.ravel(camera["mean"]), frames.mean((0, 1, 2)), atol=1e-6)
    np.testing.assert_allclose(np.ravel(camera["q99"]), frames.max((0, 1, 2)), atol=1e-6)
    episodes = pq.read_table(exported / "meta/episodes/chunk-000/file-000.parquet").to_pydict()
    assert episodes["stats/action/max"] == [[n, n, 1] for n in range(5)]
    for key in ("index", "task_index", "timestamp"):
        values = np.split(np.array(data[key], float), episodes["dataset_to_index"][:-1])
        np.testing.assert_allclose(episodes[f"stats/{key}/std"], [[own.std()] for own in values])
        np.testing.assert_allclose(episodes[f"stats/{key}/q90"], [[np.quantile(own, 0.9)] for own in values])


def test_past_the_limit_quantiles_come_from_an_even_sample(monkeypatch):
    monkeypatch.setattr(statistics, "MAX_KEPT_ROWS", 4000)
    values = np.sort(np.random.default_rng(0).random((100_000, 1)), 0)
    pieces = []
    for places in np.array_split(range(len(values)), 777):
        rows, frames = values[places], range(places[0], places[-1] + 1)
        pieces.append(statistics.Totals.of(statistics.summarise(rows, "v3.0", 1), rows, frames, len(values)))
    totals = statistics.Totals.joined(pieces)
    assert len(totals.sample) == 4000
    result = statistics.as_json(totals.summary(), (1,), "v3.0")
    assert result["max"] == [values.max()] and result["std"] == pytest.approx([values.std()])
    for percent in (1, 50, 99):
        assert result[f"q{percent:02}"] == pytest.approx([percent / 100], abs=0.002)


def test_a_video_file_ends_before_its_times_grow_too_large(tmp_path, convert, monkeypatch):
    monkeypatch.setattr("rlds_dataset_mod.engine.plan._MIN_TASKS", 1)
    monkeypatch.setattr(parts, "MAX_FILE_SECONDS", 1)
    exported = convert(small_dataset(tmp_path, [2, 3, 4, 7, 1]), "lerobot", fps=5)
    videos = []
    for file in sorted(exported.glob("videos/*/*/*.mp4")):
        with av.open(file) as video:
            frames = list(video.decode(video=0))
        assert [frame.time for frame in frames] == pytest.approx(np.arange(len(frames)) / 5)
        videos.append([number_of(frame.to_ndarray(format="rgb24")) for frame in frames])
    assert videos == [[0, 1, 8, 9, 10], [16, 17, 18, 19], list(range(24, 31)), [32]]
    episodes = pq.read_table(exported / "meta/episodes/chunk-000/file-000.parquet").to_pydict()
    assert episodes["videos/observation.images.camera/file_index"] == [0, 0, 1, 2, 3]
    assert episodes["videos/observation.images.camera/from_timestamp"] == [0, 0.4, 0, 0, 0]


def test_a_video_has_the_stored_jpeg_as_its_source_and_not_a_rougher_decoding(robot, convert, monkeypatch):
    given, encode = [], cameras.encode_video
    monkeypatch.setattr(
        cameras, "encode_video", lambda frames, *rest: given.extend(frames()) or encode(frames, *rest)
    )
    convert(
        robot, "lerobot", fps=5, splits="train", max_episodes=1, mods="drop_features('observation/image')"
    )
    stored = read_examples(robot)[0]["steps/observation/wrist_image"].bytes_list.value
    np.testing.assert_equal(
        given, [tf.io.decode_jpeg(s, dct_method="INTEGER_ACCURATE").numpy() for s in stored]
    )


def test_gr00t_gets_its_modality_file(robot, convert):
    modality = read_json(convert(robot, "lerobot-v2.1", fps=5, max_episodes=1) / "meta/modality.json")
    assert modality == {
        "state": {"state": {"start": 0, "end": 2}},
        "action": {"action": {"start": 0, "end": 3}},
        "video": {key: {"original_key": f"observation.images.{key}"} for key in ("image", "wrist_image")},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


@VERSIONS
def test_resuming_arrays_and_workers_give_the_same_bytes(robot, convert, tmp_path, monkeypatch, to):
    options = {"fps": 5, "mods": "resize_and_jpeg_encode(size=32),filter_success", "val_fraction": 0.25}
    options["splits"] = "train"
    expected = all_files(convert(robot, to, **options))
    assert json.loads(expected["meta/info.json"])["total_episodes"] == 8

    encode, seen = sink.encode_episode, []

    def failing(episode, *others):
        seen.append(episode.index)
        if seen.count(6) == 1 and episode.index == 6:
            raise RldsModError("stop")
        return encode(episode, *others)

    with monkeypatch.context() as patch:
        patch.setattr(sink, "encode_episode", failing)
        with pytest.raises(RldsModError, match="stop"):
            convert(robot, to, target_dir=tmp_path / "resumed", **options)
        assert all_files(convert(robot, to, target_dir=tmp_path / "resumed", **options)) == expected
    assert seen.count(0) == 1

    for index, workers in enumerate((1, 2)):
        array = {"target_dir": tmp_path / "array", "num_jobs": 2, "job_index": index, "n_workers": workers}
        folder = convert(robot, to, **array, **options)
    assert all_files(folder) == expected
    assert convert_dataset(robot, tmp_path / "array", to, **options).status == "already_done"
    with pytest.raises(RldsModError, match="different dataset"):
        convert(robot, to, target_dir=tmp_path / "array", **options | {"fps": 6})


@pytest.mark.parametrize("video", ["h264", "none"])
def test_a_damaged_frame_leaves_no_trace_of_its_episode(tmp_path, convert, video):
    source = small_dataset(tmp_path, [2, 3, 2])
    examples = [tf.train.Example.FromString(record) for record in read_records(source)]
    frames = examples[1].features.feature["steps/observation/camera"].bytes_list.value
    frames[2] = frames[2][:-40]
    write_records(shard_paths(source)[0], [example.SerializeToString() for example in examples])
    with pytest.raises(DataError, match=r"episode 1: step 2, key steps/observation/camera"):
        convert(source, "lerobot", fps=5, video=video)
    back = read_episodes(convert(convert(source, "lerobot", fps=5, video=video, on_error="skip")))
    assert [[number_of(s["observation"]["camera"]) for s in e["steps"]] for e in back] == [[0, 1], [16, 17]]


def test_empty_episodes_bad_text_and_nan_are_warned_of(tmp_path):
    source = small_dataset(
        tmp_path, [2, 0, 1], lambda t: {"raw": b"a\xff", "x": np.nan}, {"raw": np.str_, "x": np.float32}
    )
    summary = convert_dataset(source, tmp_path / "out", "lerobot", fps=5, n_workers=1)
    for words in (
        "without steps",
        "steps/raw holds bytes",
        "x holds NaN",
        "task is empty",
        "observation.state",
    ):
        assert any(words in warning for warning in summary.warnings), words
    assert summary.episodes_out == 2
    assert data_of(tmp_path / "out/robot")["raw"] == ["a\\xff"] * 3


def test_the_task_can_be_given_or_come_from_padded_integers(tmp_path, convert):
    given = convert(convert(small_dataset(tmp_path), "lerobot", fps=5, instruction="wave"))
    assert read_episodes(given)[0]["steps"][0]["language_instruction"] == b"wave"
    text = np.frombuffer(b"push it".ljust(512, b"\0"), np.uint8).astype(np.int32)
    feature = {"instruction": F.Tensor(shape=(512,), dtype=np.int32)}
    source = small_dataset(tmp_path, [1], lambda t: {"instruction": text}, feature, name="language_table")
    assert read_json(convert(source, "lerobot-v2.1") / "meta/tasks.jsonl")["task"] == "push it"


def test_a_wrongly_declared_size_gives_way_to_the_stored_one(tmp_path, convert):
    source = small_dataset(tmp_path)
    file = source / "features.json"
    file.write_text(file.read_text().replace('"32"', '"48"'))
    info = read_json(convert(source, "lerobot", fps=5) / "meta/info.json")
    assert info["features"]["observation.images.camera"]["shape"] == [32, 32, 3]
    file.write_text(file.read_text().replace('"48"', '"-1"'))
    with pytest.raises(RldsModError, match="one declared size"):
        convert(source, "lerobot", fps=5)
    info = read_json(
        convert(source, "lerobot", fps=5, mods="resize_and_jpeg_encode(size=16)") / "meta/info.json"
    )
    assert info["features"]["observation.images.camera"]["shape"] == [16, 16, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "lerobot"}, "Give it with --fps"),
        ({"to": "lerobot", "fps": 0}, "--fps must be"),
        ({"to": "lerobot", "fps": float("nan")}, "--fps must be"),
        ({"to": "lerobot", "fps": 5, "video": "vp9"}, "--video must be"),
        ({"to": "lerobot", "fps": 5, "bgr_jpeg": True}, "only to HDF5"),
        ({"to": "parquet"}, "lerobot-v2.1"),
        ({"video": "av1"}, "--video applies only"),
        ({"instruction": "wave"}, "--instruction applies only"),
    ],
)
def test_flags_that_do_not_fit_are_refused(robot, tmp_path, options, message):
    with pytest.raises(RldsModError, match=message):
        convert_dataset(robot, tmp_path / "out", n_workers=1, **options)
    assert not (tmp_path / "out").exists()


def test_no_framework_is_imported_and_a_missing_library_names_the_extra(robot, tmp_path):
    code = f"""
import sys
import tempfile
from rlds_dataset_mod import convert_dataset
options = dict(n_workers=1, max_episodes=1, quiet=True)
out = convert_dataset({str(robot)!r}, "a", "lerobot", fps=5, **options).path
convert_dataset(out, "b", **options)
assert not {{"tensorflow", "torch", "lerobot"}} & sys.modules.keys()
sys.modules["av"] = None
convert_dataset(out, "c", **options)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "pip install 'rlds_dataset_mod[lerobot]'" in result.stderr.splitlines()[-1], result.stderr


@pytest.mark.parametrize("of_episode", [{}, {"instruction": "old"}])
def test_tasks_that_were_set_after_the_export_come_back(tmp_path, convert, of_episode):
    features = rlds_features({"state": np.float32}, **dict.fromkeys(of_episode, F.Text()))
    source = write_dataset(
        tmp_path / "data", features, {"train": [rlds_episode(0, [{"state": 1}], **of_episode)]}
    )
    exported = convert(source, "lerobot-v2.1", fps=5)
    assert read_examples(convert(exported)) == read_examples(source)
    (exported / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "wave"}\n')
    assert read_episodes(convert(exported))[0]["steps"][0]["language_instruction"] == b"wave"
    assert pq.read_table(convert(exported, "lerobot") / "meta/tasks.parquet")["task"].to_pylist() == ["wave"]


def test_the_rate_follows_subsampling_and_a_guessed_one_is_warned_of(tmp_path, convert):
    thinned = convert(small_dataset(tmp_path, name="droid"), mods="subsample_steps(2)")
    summary = convert_dataset(thinned, tmp_path / "guessed", "lerobot", n_workers=1)
    assert any("7.5, which is assumed" in warning for warning in summary.warnings)
    back = convert(tmp_path / "guessed/droid", mods="subsample_steps(3)")
    assert info_of(convert(back, "lerobot-v2.1"))["fps"] == 2.5


def test_the_robot_the_names_and_the_roles_reach_the_export(tmp_path, convert):
    picture = F.Image(shape=(32, 32, 3), encoding_format="png")
    features = rlds_features(dict.fromkeys(("semantic", "paint", "camera"), picture), {"goal": F.Text()})
    observation = dict.fromkeys(("semantic", "paint", "camera"), numbered_frame(1))
    episode = rlds_episode(0, [observation], lambda t: {"goal": "wave"})
    source = write_dataset(tmp_path / "data", features, {"train": [episode]})
    meaning = {"robot": "arm", "names": ["action=x:y:z"], "roles": ["paint=mask", "goal=instruction"]}
    exported = convert(convert(source, fps=8, **meaning), "lerobot-v2.1")
    info = info_of(exported)
    assert (info["fps"], info["robot_type"], info["features"]["action"]["names"]) == (8, "arm", [*"xyz"])
    kinds = {key: info["features"][f"observation.images.{key}"]["dtype"] for key in observation}
    assert kinds == {"semantic": "image", "paint": "image", "camera": "video"}
    assert read_json(exported / "meta/tasks.jsonl")["task"] == "wave"


def test_gr00t_finds_statistics_for_every_column_of_floats(varied, convert):
    exported = convert(varied, "lerobot-v2.1", fps=5)
    stats, data = read_json(exported / "meta/stats.json"), data_of(exported)
    floats = [key for key, feature in info_of(exported)["features"].items() if "float" in feature["dtype"]]
    assert {"observation.pose", "observation.image_time", "timestamp"} < set(floats) <= set(stats)
    for key, entry in stats.items():
        # It takes a slice of every entry, which a `count` would not survive.
        assert {"min", "max", "mean", "std", "q01", "q99"} <= entry.keys() and "count" not in entry
        np.testing.assert_allclose(
            np.squeeze(entry["q99"]), np.quantile(np.array(data[key], float), 0.99, 0).squeeze()
        )


def test_av1_keeps_a_change_of_colour_at_the_same_brightness(tmp_path, convert):
    colours = [(193, 94, 120), (95, 150, 94)] * 2
    features = rlds_features({"top": F.Image(shape=(64, 64, 3), encoding_format="png")})
    episode = rlds_episode(0, [{"top": np.full((64, 64, 3), colour, np.uint8)} for colour in colours])
    exported = convert(write_dataset(tmp_path, features, {"train": [episode]}), "lerobot", fps=5, video="av1")
    np.testing.assert_allclose(np.mean(frames_of(exported), (1, 2)), colours, atol=5)


def test_a_lack_of_room_for_a_video_names_the_temporary_folder(tmp_path, convert, monkeypatch):
    source, limits = small_dataset(tmp_path, [40]), resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    add = parts._VideoParts.add

    def add_without_room(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        return add(*arguments)

    monkeypatch.setattr(parts._VideoParts, "add", add_without_room)
    try:
        with pytest.raises(RldsModError, match=f"temporary file in {tmp_path}: .* set TMPDIR"):
            convert(source, "lerobot", fps=5, quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("*.mp4"))

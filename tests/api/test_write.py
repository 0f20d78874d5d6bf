"""write_dataset, with stock TFDS as the reader."""

import io
import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod import ModError, RldsModError, write_dataset
from rlds_dataset_mod.jobs import write_stream
from rlds_dataset_mod.mod_functions import TfdsModFunction
from tests.support import folder_bytes, ids, photo, psnr, read_episodes, read_examples, shard_paths


def write(episodes, folder, **options):
    return write_dataset(episodes, folder, "robot", **{"n_workers": 1, **options})


def episode(number, **steps):
    return {"id": number, "steps": {"action": np.full((3, 2), number, np.float32), **steps}}


def encoded(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


@pytest.mark.compat
def test_every_kind_of_value_comes_back(tmp_path, capsys):
    random = np.random.default_rng(0)
    exact = {
        "time": 1700000000.123,
        "pose": random.normal(size=(4, 4)),
        "half": np.float16([0.1, 2]),
        "count": np.uint32(4_000_000_000),
        "nothing": [],
        "nested": [[1, 2], [3, 4]],
        "seg_image": photo(20, 24),
        "mask": random.random((40, 40)) > 0.5,
        "labels": random.integers(0, 10**6, (40, 40), np.int32),
        "rgba": photo(20, 24, channels=4),
    }
    grey = {"depth": random.integers(0, 65535, (20, 24), np.uint16), "depth_m": random.random((20, 24), "f4")}
    jpeg, png = encoded(photo(20, 24), "jpeg"), encoded(photo(20, 24), "png")
    pictures = {
        "image": photo(20, 24),
        "pil": Image.fromarray(photo(20, 24)),
        "chw": photo(20, 24).transpose(2, 0, 1),
        "jpeg": jpeg,
        "vector": np.frombuffer(jpeg, np.uint8),
        "png": png,
    }
    steps = [
        {"observation": exact | grey | pictures, "points": np.ones((t, 3), "f4"), "reward": t, "says": "grüß"}
        for t in (1, 2)
    ]
    summary = write([{"steps": steps, "meta": {"file": Path("a/b"), "tags": ["x", "y\0"]}}], tmp_path)
    (found,), (example,) = read_episodes(summary.path), read_examples(summary.path)
    assert (found["meta"]["file"], list(found["meta"]["tags"])) == (b"a/b", [b"x", b"y\0"])
    for t, step in enumerate(found["steps"], 1):
        for key, value in exact.items():
            assert step["observation"][key].dtype == np.asarray(value).dtype, key
            assert np.array_equal(step["observation"][key], value), key
        for key, value in grey.items():
            assert np.array_equal(step["observation"][key], value[..., None])
        assert all(psnr(step["observation"][key], photo(20, 24)) > 25 for key in pictures)
        assert (step["points"].shape, step["reward"], step["says"].decode()) == ((t, 3), t, "grüß")
        assert (step["is_first"], step["is_last"], step["is_terminal"]) == (t == 1, t == 2, t == 2)
    stored = {key: example[f"steps/observation/{key}"].bytes_list.value[0] for key in pictures}
    assert (stored["jpeg"], stored["vector"], stored["png"]) == (jpeg, jpeg, png)
    assert stored["image"] == stored["pil"] == stored["chw"] and stored["image"][:2] == b"\xff\xd8"
    assert "Image((20, 24, 3), uint8, jpeg)  given as (3, 20, 24)" in capsys.readouterr().out


def test_torch_tensors_and_constants(tmp_path):
    torch = pytest.importorskip("torch")
    steps = {
        "action": torch.ones(2, 3, requires_grad=True) * 2,
        "observation/state": [[torch.tensor(1.5, dtype=torch.bfloat16)]] * 2,
        "language_instruction": "wave",
        "is_terminal": False,
    }
    last = read_episodes(write([{"steps": steps}], tmp_path).path)[0]["steps"][1]
    assert (last["action"].tolist(), last["observation"]["state"].tolist()) == ([2, 2, 2], [1.5])
    assert (last["language_instruction"], last["is_last"], last["is_terminal"]) == (b"wave", True, False)


def test_features_overrule_the_inference(tmp_path):
    def one(number):
        frames = [photo(16, 16, number)] * 3
        extra = {"image": frames, "gain": [0.1] * 3, "debug": object(), "raw": frames}
        return {**episode(number, **extra), "tokens": list(range(number + 1))}

    features = {"image": "png", "gain": np.float32, "debug": None, "tokens": (None,), "raw": "zlib"}
    found = read_episodes(write([one(0), one(1)], tmp_path, features=features).path)[1]
    step = found["steps"][0]
    assert found["tokens"].tolist() == [0, 1] and step["gain"] == np.float32(0.1) and "debug" not in step
    assert np.array_equal(step["image"], photo(16, 16, 1)) and np.array_equal(step["raw"], step["image"])


@pytest.mark.parametrize("as_given", [list, iter])
@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        ({"x": [1, 2, 3]}, {"x": [1, 2, 3.5]}, "key steps/x: .* cannot hold 3.5"),
        ({"x": np.zeros(3, "u1")}, {"x": [1, 2, -1]}, "key steps/x: .* cannot hold -1"),
        ({"x": np.zeros(3, "f4")}, {"x": [0.1] * 3}, "key steps/x: .* cannot hold 0.1"),
        ({"x": [1, 2, 3]}, {"x": [1, 2, np.nan]}, "key steps/x: .* cannot hold nan"),
        ({"x": np.zeros((3, 2))}, {"x": np.zeros((3, 4))}, r"key steps/x: its shape is \(4,\)"),
        ({"x": [1, 2, 3]}, {"x": "one"}, "key steps/x: its dtype is string"),
        ({"x": [1, 2, 3]}, {"x": [1, 2]}, "key steps/x: it has 2 steps where other keys have 3"),
        ({"x": [1, 2, 3]}, {"x": [1, None, 3]}, "step 1, key steps/x: the value is None"),
        ({"x": [[1]] * 3}, {"x": [[10**30]] * 3}, "step 0, key steps/x: .* which RLDS cannot hold"),
        ({"x": [1, 2, 3]}, {}, "key steps/x: the first episode has it"),
        ({}, {"x": [1, 2, 3]}, "it has steps/x, which the first episode lacks"),
        ({"o": [{"a": 1}] * 3}, {"o": [{"a": 1}, {}, {}]}, "step 1 lacks steps/o/a"),
        (
            {"x": np.zeros((3, 8, 8, 3), "u1")},
            {"x": np.zeros((3, 8, 8, 3))},
            "step 0, key steps/x: its dtype",
        ),
        (
            {"x": encoded(photo(8, 8), "png")},
            {"x": encoded(photo(8, 9), "png")},
            "step 0, key steps/x: its shape",
        ),
    ],
)
def test_an_episode_that_does_not_fit_is_named_with_its_key(first, later, cause, as_given, tmp_path):
    episodes = [episode(0, **first), episode(1, **later)]
    with pytest.raises(RldsModError, match=f"split train, episode 1: {cause}"):
        write(as_given(episodes), tmp_path)
    assert not (tmp_path / "robot/1.0.0").exists()
    assert ids(write(as_given(episodes), tmp_path, on_error="skip").path) == [0]


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        ([], {}, "no episodes"),
        (iter([]), {}, "no episodes"),
        (episode(0), {}, "put this one in a list"),
        (["a.npz"], {}, "pass load="),
        ([{"steps": []}], {}, "episode 0: it has no steps"),
        ([{"steps": {"x": np.ma.masked_equal([1, 2], 2)}}], {}, "it has masked values"),
        ({"all": [episode(0)]}, {}, "cannot name a split"),
        ([episode(0)], {"features": {"actoin": "float32"}}, "Did you mean action"),
        ([episode(0)], {"features": {"action": "jpg"}}, "It can be a dtype"),
        ([episode(0)], {"features": {"action": "jpeg"}}, "steps/action cannot be stored as"),
        ([episode(0)], {"splits": "val"}, "no split 'val'"),
        (iter([episode(0)]), {"val_fraction": 0.5}, "val_fraction needs episodes that can be counted"),
        ([1], {"load": lambda item: None}, r"load\(1\): it must return one episode"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(episodes, options, message, tmp_path):
    with pytest.raises(RldsModError, match=message):
        write(episodes, tmp_path, **options)
    assert not os.listdir(tmp_path)


def test_a_generator_is_read_once_and_holds_no_episode_for_long(tmp_path, monkeypatch):
    monkeypatch.setattr(write_stream, "TASK_BYTES", 100)
    monkeypatch.setattr("rlds_dataset_mod.formats.tfds.sink.SMALL_PART_BYTES", 0)
    alive, reused = [], np.zeros(2, np.float32)

    def steps(number):
        for t in range(3):
            reused[:] = number, t
            yield {"action": reused}

    def episodes(numbers):
        for number in numbers:
            assert sum(reference() is not None for reference in alive) <= 3
            marker = np.array(number)
            alive.append(weakref.ref(marker))
            yield {"id": marker, "steps": steps(number)}

    splits = {"none": iter([]), "train": episodes(range(20)), "val": episodes(range(20, 22))}
    summary = write(splits, tmp_path, mods="add_episode_id")
    assert (summary.splits, summary.episodes_in) == ({"train": 20, "val": 2}, 22)
    assert len(shard_paths(summary.path)) > 2
    for number, example in enumerate(read_examples(summary.path)):
        assert example["episode_id"].int64_list.value == [number]
        assert example["steps/action"].float_list.value == [number, 0, number, 1, number, 2]


def test_a_generator_is_never_already_done_and_its_failure_leaves_the_old_dataset(tmp_path):
    def episodes(count, fails=False):
        yield from map(episode, range(count))
        if fails:
            raise ConnectionError("the robot is off")

    folder = write(episodes(1), tmp_path).path
    with pytest.raises(RldsModError, match="--overwrite"):
        write(episodes(2), tmp_path)
    before = folder_bytes(folder)
    with pytest.raises(ConnectionError):
        write(episodes(2, fails=True), tmp_path, overwrite=True)
    assert folder_bytes(folder) == before and os.listdir(tmp_path / "robot") == ["1.0.0"]
    assert write(episodes(9), tmp_path, dry_run=True).status == "dry_run"
    assert ids(write(episodes(9), tmp_path, overwrite=True, max_episodes=4).path) == [0, 1, 2, 3]


def test_a_generator_can_be_previewed_and_written_as_lerobot(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    pytest.importorskip("av")
    frames = {"observation/image": [photo(32, 32)] * 3, "language_instruction": "wave"}
    episodes = (episode(number, **frames) for number in range(2))
    summary = write(episodes, tmp_path, to="lerobot", fps=10, mods="flip_images", preview=tmp_path / "p.png")
    rows = parquet.read_table(f"{summary.path}/data/chunk-000").to_pydict()
    assert rows["action"] == [[0, 0]] * 3 + [[1, 1]] * 3 and rows["timestamp"][2] == np.float32(0.2)
    assert Image.open(tmp_path / "p.png").format == "PNG"


def test_a_mod_over_the_whole_split_sees_a_generator_once(tmp_path, monkeypatch):
    class FirstTwo(TfdsModFunction):
        @classmethod
        def mod_features(cls, features):
            return features

        @classmethod
        def mod_dataset(cls, ds):
            return ds.take(2)

    monkeypatch.setattr(write_stream, "TASK_BYTES", 1)
    assert ids(write(map(episode, range(200)), tmp_path, mods=[FirstTwo]).path) == [0, 1]


def test_a_list_is_done_only_while_its_values_are_the_same(tmp_path):
    episodes = [episode(number) for number in range(4)]
    assert write(episodes, tmp_path, val_fraction=0.25, n_workers=2).splits == {"train": 3, "val": 1}
    assert write(episodes, tmp_path, val_fraction=0.25).status == "already_done"
    episodes[3]["steps"]["action"][2, 1] = -1
    with pytest.raises(RldsModError, match="have changed"):
        write(episodes, tmp_path, val_fraction=0.25)


def test_load_resumes_and_notices_changed_files_and_code(tmp_path, capsys):
    paths = [tmp_path / f"{number}.json" for number in range(4)]
    for path, content in zip(paths, ("0", "1", "2", "{"), strict=True):
        path.write_text(content)

    def load(path):
        print(f"loading {path.name}")
        return episode(json.loads(path.read_text()))

    with pytest.raises(ModError, match=r"(?s)3\.json\) failed.*JSONDecodeError"):
        write(paths, tmp_path / "out", load=load)
    paths[3].write_text("33")
    capsys.readouterr()
    assert ids(write(paths, tmp_path / "out", load=load).path) == [0, 1, 2, 33]
    assert "loading 2.json" not in capsys.readouterr().out
    assert write(paths, tmp_path / "out", load=load).status == "already_done"
    assert write(paths, tmp_path / "out", load=load, overwrite=True).status == "converted"
    with pytest.raises(RldsModError, match="code"):
        write(paths, tmp_path / "out", load=lambda path: episode(5))
    paths[1].write_text("11")
    with pytest.raises(RldsModError, match="have changed"):
        write(paths, tmp_path / "out", load=load)


def test_arguments_that_are_no_files_are_checked_by_loading_them(tmp_path, monkeypatch):
    def load(number):
        return episode(number * int(os.getenv("FACTOR")))

    monkeypatch.setenv("FACTOR", "1")
    write(range(3), tmp_path, load=load)
    assert write(range(3), tmp_path, load=load).status == "already_done"
    monkeypatch.setenv("FACTOR", "2")
    with pytest.raises(RldsModError, match="have changed"):
        write(range(3), tmp_path, load=load)


def test_a_script_without_a_file_sends_its_function_to_workers(tmp_path):
    script = """
import os, sys
from rlds_dataset_mod import write_dataset
OFFSET = 100
def load(number):
    return {"id": number + OFFSET, "pid": os.getpid(), "steps": [{"action": [number]}]}
write_dataset({"train": range(5), "val": [7]}, "out", "robot", load=load, n_workers=2)
assert not {"tensorflow", "torch", "h5py"} & set(sys.modules)
print(os.getpid())
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    folder = tmp_path / "out/robot/1.0.0"
    assert (ids(folder), ids(folder, "val")) == ([100, 101, 102, 103, 104], [107])
    pids = {example["pid"].int64_list.value[0] for example in read_examples(folder)}
    assert len(pids) == 2 and int(result.stdout.split()[-1]) not in pids


def test_a_reward_that_starts_as_whole_numbers_may_later_be_any_fraction(tmp_path):
    rewards = [[0, 1], [0.1, -1 / 3]]
    episodes = [{"steps": {"reward": reward}} for reward in rewards]
    written = write_dataset(episodes, tmp_path, "rewards", n_workers=1).path
    stored = [[step["reward"] for step in episode["steps"]] for episode in read_episodes(written)]
    np.testing.assert_array_equal(np.array(stored), np.array(rewards, np.float32), strict=True)

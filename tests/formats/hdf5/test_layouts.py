"""HDF5 to RLDS. h5py says what the files hold, and stock TFDS reads the result."""

import json
import os

import fsspec
import h5py
import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError, convert_dataset, open_dataset
from tests.formats.hdf5.files import jpeg, write_aloha, write_demos
from tests.support import folder_bytes, photo, psnr, read_episodes, read_examples, read_json, run_command


def convert(source, **options):
    return convert_dataset(source, **{"target_dir": source.parent / "out", "n_workers": 1, **options})


def texts(folder, key, split="train"):
    return [example[key].bytes_list.value[0].decode() for example in read_examples(folder, split)]


@pytest.mark.compat
def test_robomimic_keeps_every_value_in_the_order_of_the_numbers(tmp_path, capsys):
    source = write_demos(tmp_path / "Lift-PH.hdf5", numbers=(10, 2, 1))
    summary = convert(source, instruction="lift the cube")
    assert summary.path == str(tmp_path / "out/lift_ph/1.0.0")
    assert read_json(f"{summary.path}/provenance.json")["meaning"]["fps"] == 20
    with h5py.File(source) as file:
        for number, episode in zip((1, 2, 10), read_episodes(summary.path), strict=True):
            demo, metadata = file[f"data/demo_{number}"], episode["episode_metadata"]
            assert (metadata["file_path"], metadata["group"]) == (b"Lift-PH.hdf5", demo.name.encode())
            assert json.loads(metadata["attributes"])[demo.name] == dict(demo.attrs)
            for t, step in enumerate(episode["steps"]):
                for new, old in (
                    ("action", "actions"),
                    ("reward", "rewards"),
                    ("states",) * 2,
                    ("dones",) * 2,
                ):
                    assert step[new].dtype == demo[old].dtype and np.array_equal(step[new], demo[old][t])
                for key in ("agentview_depth", "joint_states"):
                    assert np.array_equal(step["observation"][key], demo["obs"][key][t])
                as_tfds_would = tf.io.decode_image(tf.io.encode_jpeg(demo["obs/agentview_rgb"][t]))
                assert psnr(step["observation"]["agentview_rgb"], as_tfds_would) > 40
                assert step["language_instruction"] == b"lift the cube"
                flags = (step["is_first"], step["is_last"], step["is_terminal"])
                assert flags == (t == 0, t == 2, t == 2 and number % 2 == 0)
    printed = capsys.readouterr().out
    assert "from obs/agentview_rgb" in printed and "upside down" not in printed


def test_the_mod_that_the_warning_names_gives_dlimp_numbers(tmp_path):
    source = write_demos(tmp_path / "lift.hdf5")
    mod = "cast_features('*', 'float32')"
    assert any(mod in warning for warning in convert(source, dry_run=True).warnings)
    builder = tfds.builder_from_directory(convert(source, mods=mod).path)
    episode = next(iter(builder.as_dataset(split="train", decoders={"steps": tfds.decode.SkipDecoding()})))
    with h5py.File(source) as file:
        assert np.array_equal(episode["steps"]["action"], file["data/demo_0/actions"][:].astype(np.float32))


def test_frames_can_stay_lossless(tmp_path):
    frames = write_aloha(tmp_path / "episode_0.hdf5")
    (episode,) = read_episodes(convert(tmp_path / "episode_0.hdf5", mods="encode_images(format='png')").path)
    assert np.array_equal([step["observation"]["images"]["cam_high"] for step in episode["steps"]], frames)


def test_libero_scenes_differ_in_their_states_and_are_not_turned(tmp_path, capsys):
    write_demos(tmp_path / "libero/goal/b_demo.hdf5", [0], task='"open the drawer"', states=9)
    write_demos(tmp_path / "libero/10/a_demo.h5", [0], task="stack the bowls", states=4)
    (tmp_path / "libero/goal/._b_demo.hdf5").write_bytes(b"macOS")
    (tmp_path / "libero/goal/again").symlink_to(tmp_path / "libero")
    summary = convert(tmp_path / "libero", instruction="unused")
    assert "upside down" in capsys.readouterr().out
    assert any("--instruction is only for" in warning for warning in summary.warnings)
    assert texts(summary.path, "episode_metadata/file_path") == ["10/a_demo.h5", "goal/b_demo.hdf5"]
    steps = [episode["steps"][0] for episode in read_episodes(summary.path)]
    assert [step["language_instruction"] for step in steps] == [b"stack the bowls", b"open the drawer"]
    assert [step["states"].shape for step in steps] == [(4,), (9,)]
    assert psnr(steps[0]["observation"]["agentview_rgb"], photo(32, 48, 0)) > 28
    turned = convert(tmp_path / "libero", mods="flip_images", overwrite=True)
    frame = read_episodes(turned.path)[0]["steps"][0]["observation"]["agentview_rgb"]
    assert psnr(frame, photo(32, 48, 0)[::-1]) > 28


def test_masks_become_splits_and_no_demo_is_lost(tmp_path):
    masks = {"train": (10, 0, 1), "valid": (2, 77), "50 percent": (1,)}
    source = write_demos(tmp_path / "can.hdf5", (0, 1, 2, 3, 10), masks)
    with h5py.File(source, "a") as file:
        file["data/demo_1"].attrs["ep_meta"] = json.dumps({"lang": "öffne die Tür"})
    summary = convert(source)
    found = {split: texts(summary.path, "episode_metadata/group", split) for split in summary.splits}
    expected = {"train": (0, 1, 10), "valid": (2,), "50_percent": (1,), "unmasked": (3,)}
    assert found == {split: [f"/data/demo_{n}" for n in numbers] for split, numbers in expected.items()}
    assert texts(summary.path, "steps/language_instruction") == ["", "öffne die Tür", ""]
    warnings = "\n".join(summary.warnings)
    assert "50_percent and train share 1" in warnings and "lacks: /data/demo_77" in warnings


def test_padded_jpegs_keep_their_bytes_unless_asked_to_swap(tmp_path, capsys):
    frames = {n: write_aloha(tmp_path / f"aloha/episode_{n}.hdf5", n, compress=True) for n in (10, 9)}
    examples = read_examples(convert(tmp_path / "aloha").path)
    key = "steps/observation/images/cam_high"
    assert [list(example[key].bytes_list.value) for example in examples] == [frames[9], frames[10]]
    assert "--bgr_jpeg" in capsys.readouterr().out
    with pytest.raises(RldsModError, match="bgr_jpeg: was not set, now True"):
        convert(tmp_path / "aloha", bgr_jpeg=True)
    swapped = read_episodes(convert(tmp_path / "aloha", bgr_jpeg=True, overwrite=True).path)
    frame, stored = (
        swapped[0]["steps"][0]["observation"]["images"]["cam_high"],
        tf.io.decode_image(frames[9][0]),
    )
    assert psnr(frame, stored[..., ::-1]) > 33 > 25 > psnr(frame, stored)


def test_other_ways_to_store_frames_and_text(tmp_path):
    path, files = tmp_path / "episode_0.hdf5", [jpeg(photo(16, 16, seed)) for seed in range(3)]
    write_aloha(path)
    with h5py.File(path, "a") as file:
        file["observations/images/fixed"] = np.array(files, "S")
        ragged = file.create_dataset("observations/images/ragged", (3,), h5py.vlen_dtype(np.uint8))
        for step, content in enumerate(files):
            ragged[step] = np.frombuffer(content, np.uint8)
        file["instruction"], file["phase"], file["offset"] = "fold it", ["a", "b", "c"], np.eye(2)
        file["pose"] = np.zeros(3, [("x", "f4"), ("y", "f4")])
    summary = convert(path)
    (example,), (episode,) = read_examples(summary.path), read_episodes(summary.path)
    for camera in ("fixed", "ragged"):
        assert list(example[f"steps/observation/images/{camera}"].bytes_list.value) == files
    assert [(step["phase"], step["language_instruction"]) for step in episode["steps"]][2] == (
        b"c",
        b"fold it",
    )
    assert np.array_equal(episode["episode_metadata"]["offset"], np.eye(2))
    assert any(warning.endswith("RLDS lacks: pose.") for warning in summary.warnings)


def test_workers_write_the_same_bytes_and_a_changed_file_is_not_done(tmp_path):
    for number in range(3):
        write_aloha(tmp_path / f"aloha/episode_{number}.hdf5", number)
    alone = convert(tmp_path / "aloha")
    shared = convert(tmp_path / "aloha", n_workers=2, target_dir=tmp_path / "two")
    assert folder_bytes(alone.path) == folder_bytes(shared.path)
    assert convert(tmp_path / "aloha").status == "already_done"
    changed = tmp_path / "aloha/episode_1.hdf5"
    with h5py.File(changed, "a") as file:
        file["action"][0, 0] = 5
    os.utime(changed, (1, 1))
    with pytest.raises(RldsModError, match="have changed"):
        convert(tmp_path / "aloha")


def test_a_remote_file_is_read_in_place(tmp_path):
    source, memory = write_demos(tmp_path / "lift.hdf5"), fsspec.filesystem("memory")
    memory.pipe("/recordings/lift.hdf5", source.read_bytes())
    try:
        episode = open_dataset("memory://recordings")["train"][1]
        with h5py.File(source) as file:
            assert np.array_equal(episode["agentview_rgb"], file["data/demo_1/obs/agentview_rgb"])
    finally:
        memory.rm("/recordings", recursive=True)


def test_the_other_commands_take_hdf5(tmp_path):
    source = write_demos(tmp_path / "lift.hdf5", numbers=(2, 4))
    inspected = run_command("inspect", source, "--json", preview=tmp_path / "a.png")
    assert json.loads(inspected.stdout)["splits"]["train"]["episodes"] == 2, inspected.stderr
    assert "is sound: 2 episodes" in run_command("verify", source, "--deep", n_workers=1).stdout
    assert run_command("stats", source, n_workers=1).returncode == 0
    summary = convert(source, mods="flip_images", dry_run=True, preview=tmp_path / "b.png")
    assert summary.splits == {"train": 2} and not (tmp_path / "out").exists()
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("a.png", "b.png"))


def test_episodes_that_are_kept_hold_no_file_open(tmp_path):
    frames = [write_aloha(tmp_path / f"episode_{number}.hdf5", number) for number in range(4)]
    split = open_dataset(tmp_path)["train"]
    episodes = [*split[:2], split[2], next(iter(split[3:]))]
    for number, episode in enumerate(episodes[:3]):
        np.testing.assert_array_equal(episode["cam_high"], frames[number])
        np.testing.assert_array_equal(episode["action"], np.full((3, 14), number))
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]
    write_aloha(tmp_path / "episode_3.hdf5", steps=4)
    with pytest.raises(RldsModError, match=r"episode_3\.hdf5 has changed"):
        episodes[3]["action"]


def test_the_run_says_which_trainers_cannot_read_float64(tmp_path, capsys):
    convert(write_demos(tmp_path / "doubles.hdf5"))
    assert "cast_features('*', 'float32')" in capsys.readouterr().err
    write_aloha(tmp_path / "singles.hdf5")
    convert(tmp_path / "singles.hdf5")
    assert "cast_features" not in capsys.readouterr().err

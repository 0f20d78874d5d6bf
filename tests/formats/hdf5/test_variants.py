"""Demos that differ from each other, and the files of tools that extend the known layouts."""

import json
import shutil

import h5py
import numpy as np
import pytest

from rlds_dataset_mod import DataError, RldsModError, convert_dataset, open_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.registry import open_source
from tests.formats.hdf5.files import write_aloha, write_demos
from tests.support import read_episodes, read_examples


def convert(source, **options):
    return convert_dataset(source, source.parent / "out", n_workers=1, overwrite=True, **options)


def write_plain(path, lengths=(3, 4, 5)):
    """An open file of demos with only actions and a state."""
    file = h5py.File(path, "w")
    for number, steps in enumerate(lengths):
        file[f"data/demo_{number}/actions"] = np.full((steps, 2), number, "f4")
        file[f"data/demo_{number}/obs/state"] = np.ones((steps, 3), "f4")
    return file


def instructions(source, **options):
    examples = read_examples(convert(source, **options).path)
    return [[text.decode() for text in e["steps/language_instruction"].bytes_list.value] for e in examples]


@pytest.mark.parametrize("key", ["actions", "obs/state"])
def test_the_first_demo_is_the_one_at_fault_if_it_lacks_a_key(key, tmp_path):
    with write_plain(tmp_path / "a.h5") as file:
        del file[f"data/demo_0/{key}"]
    with pytest.raises(DataError, match=r"demo_0.*other demos have it"):
        convert(tmp_path / "a.h5")
    episodes = read_episodes(convert(tmp_path / "a.h5", on_error="skip").path)
    assert [episode["steps"][0]["action"][0] for episode in episodes] == [1, 2]


def test_the_first_demo_decides_no_shape_dtype_or_key(tmp_path):
    with write_plain(tmp_path / "a.h5") as file:
        del file["data/demo_0/actions"]
        file["data/demo_0/actions"], file["data/demo_0/debug"] = np.zeros((3, 9), "f4"), np.zeros(3)
        for number, rewards in enumerate(([0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 0, 0.25])):
            file[f"data/demo_{number}/rewards"] = rewards
    summary = convert(tmp_path / "a.h5", on_error="skip")
    assert [episode["steps"][-1]["reward"] for episode in read_episodes(summary.path)] == [1, 0.25]
    assert any("most demos lack these, so they are not carried over: debug" in w for w in summary.warnings)


def test_a_key_outside_the_sample_is_named(tmp_path):
    with write_plain(tmp_path / "a.h5", [2] * 70) as file:
        file["data/demo_1/obs/debug"] = np.zeros(2)
    assert any("has obs/debug, which most demos lack" in w for w in convert(tmp_path / "a.h5").warnings)


def test_an_attribute_outside_the_sample_makes_no_demo_unreadable(tmp_path):
    with write_plain(tmp_path / "a.h5", [2] * 70) as file:
        for demo in file["data"].values():
            demo.attrs.update(score=1, seed=7)
        file["data/demo_1"].attrs["score"] = 0.5
        del file["data/demo_3"].attrs["seed"]
    dataset = open_dataset(tmp_path / "a.h5")
    assert [episode["score"] for episode in dataset["train"][:4]] == [1, 0.5, 1, 1]
    assert "episode_metadata/seed" not in dataset.schema.leaves


@pytest.mark.parametrize(("demos", "texts"), [([1], "abc"), ([1], "abcd"), ([0, 1, 2], "abcd")])
def test_steps_keep_instructions_that_few_demos_have_or_that_have_a_row_more(demos, texts, tmp_path):
    with write_plain(tmp_path / "a.h5", [3] * 3) as file:
        for number in demos:
            file[f"data/demo_{number}/instruction"] = list(texts)
    assert instructions(tmp_path / "a.h5")[1] == ["a", "b", "c"]


@pytest.mark.parametrize("lengths", [(3, 4), (3, 3, 4)])
def test_an_array_as_long_as_some_demos_belongs_to_the_episode(lengths, tmp_path):
    with write_plain(tmp_path / "a.h5", lengths) as file:
        for number in range(len(lengths)):
            file[f"data/demo_{number}/goal"] = np.float32([1, 2, number])
            file[f"data/demo_{number}/marks"] = np.arange(7 + number)
            file[f"data/demo_{number}/obs/camera_matrix"] = np.eye(2, dtype="f4")
    metadata = read_episodes(convert(tmp_path / "a.h5").path)[1]["episode_metadata"]
    assert (metadata["goal"].tolist(), metadata["marks"].tolist()) == ([1, 2, 1], list(range(8)))
    assert np.array_equal(metadata["observation"]["camera_matrix"], np.eye(2))


def test_actions_that_were_cut_short_move_no_array_out_of_the_steps(tmp_path):
    with write_plain(tmp_path / "a.h5", (4, 4, 4)) as file:
        for number in range(3):
            file[f"data/demo_{number}/force"] = file[f"data/demo_{number}/obs/speed"] = np.zeros(4, "f4")
        del file["data/demo_0/actions"]
        file["data/demo_0/actions"] = np.zeros((2, 2), "f4")
    assert "steps/force" in open_dataset(tmp_path / "a.h5").schema.leaves


def test_a_demo_without_steps_is_an_empty_episode(tmp_path, capsys):
    source = write_demos(tmp_path / "demos.hdf5", numbers=(1, 2))
    with h5py.File(source, "a") as file:
        file["data/demo_0/actions"] = np.zeros((0, 7))
        file.create_group("data/demo_3")
        for number in (1, 2):
            file[f"data/demo_{number}"].attrs.update(success=True, operator="Ada")
    summary = convert(source)
    found = [(len(e["steps"]), e["episode_metadata"]["success"]) for e in read_episodes(summary.path)]
    assert found == [(0, False), (3, True), (3, True), (0, False)]
    assert any("demo_0 has no steps" in warning for warning in summary.warnings)
    assert convert(source, mods="filter_length(min_steps=1)").splits == {"train": 2}
    assert main(["verify", str(source), "--deep", "--n_workers=1"]) == 0


def test_a_file_without_demos_or_steps_is_called_that(tmp_path):
    with h5py.File(tmp_path / "failed.hdf5", "w") as file:
        file.create_group("data").attrs["total"] = 0
    with pytest.raises(RldsModError, match=r"There are no demos in .*failed\.hdf5"):
        open_dataset(tmp_path)
    write_plain(tmp_path / "a.h5", [0]).close()
    with pytest.raises(RldsModError, match="has any steps") as raised:
        open_dataset(tmp_path)
    assert not isinstance(raised.value, DataError)
    write_plain(tmp_path / "b.h5").close()
    assert "these files hold no demos: failed.hdf5." in open_source(tmp_path).warnings


def test_isaac_labs_attributes_and_rate(tmp_path):
    with write_plain(tmp_path / "a.h5") as file:
        file["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 1 / 120, "decimation": 4}})
        for number in range(3):
            file[f"data/demo_{number}"].attrs.update(num_samples=3, success=number != 1, seed=number)
        file["data/demo_0"].attrs["note"] = "only here"
    summary = convert(tmp_path / "a.h5", mods="filter_success")
    metadata = [episode["episode_metadata"] for episode in read_episodes(summary.path)]
    assert [entry["seed"] for entry in metadata] == [0, 2]
    assert metadata[0].keys() == {"success", "seed", "attributes", "file_path", "group"}
    assert open_source(tmp_path / "a.h5").schema.fps == 30


@pytest.mark.parametrize("attribute", ["env_args", "env_info"])
def test_the_robot_and_the_names_of_dimensions(attribute, tmp_path):
    settings = {"robots": ["Panda"], "control_freq": 20}
    with write_plain(tmp_path / "a.h5") as file:
        file["data"].attrs[attribute] = json.dumps(
            {"env_kwargs": settings} if attribute == "env_args" else settings
        )
        for number, order in enumerate(("xyz", "xyz", "zyx")):
            file[f"data/demo_{number}/actions"].attrs["names"] = ["slide", "grip"]
            file[f"data/demo_{number}/obs/state"].attrs["names"] = list(order)
    source = open_source(tmp_path / "a.h5")
    schema = source.schema
    assert (schema.fps, schema.robot, schema.leaf("action").names) == (20, "Panda", ("slide", "grip"))
    assert schema.leaf("state").names is None and any("differently" in w for w in source.warnings)


@pytest.mark.parametrize("name", ["language_instruction", "instruction", "language_raw"])
def test_each_step_keeps_its_own_instruction(name, tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5")
    with h5py.File(tmp_path / "episode_0.hdf5", "a") as file:
        file[name] = ["reach", "grasp", "lift"]
    assert instructions(tmp_path / "episode_0.hdf5") == [["reach", "grasp", "lift"]]


@pytest.mark.parametrize("stored", ["fold it", ["fold it"]])
def test_language_raw(stored, tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5")
    with h5py.File(tmp_path / "episode_0.hdf5", "a") as file:
        file["language_raw"] = stored
    assert instructions(tmp_path / "episode_0.hdf5") == [["fold it"] * 3]
    assert open_source(tmp_path / "episode_0.hdf5").identity()["instructions_from"] == ["language_raw"]


def test_regenerated_libero_has_its_instruction_in_the_files_name(tmp_path, capsys):
    source = tmp_path / "KITCHEN_SCENE10_close_the_top_drawer_demo.hdf5"
    with write_plain(source, [1]) as file:
        file["data/demo_0/obs/ee_states"] = np.zeros((1, 6), "f4")
    assert instructions(source) == [["close the top drawer"]]
    assert "taken from the file's name" in capsys.readouterr().out
    assert open_source(source).identity()["instructions_from"] == ["the file's name"]
    assert instructions(source, instruction="shut it") == [["shut it"]]
    write_plain(tmp_path / "my_demo.hdf5", [1]).close()
    assert instructions(tmp_path / "my_demo.hdf5") == [[""]]


def identities(path, contents=True, **options):
    shards = open_source(path, options=FormatOptions(**options)).splits["train"]
    return [shard.identify(stored) for shard in shards for stored in shard.read(0, shard.episodes, contents)]


def test_ids_are_distinct_and_do_not_depend_on_where_or_how_a_file_is_read(tmp_path):
    write_demos(tmp_path / "all/monday/lift.hdf5", (3, 4))
    shutil.copy(tmp_path / "all/monday/lift.hdf5", tmp_path)
    write_demos(tmp_path / "all/tuesday/lift.hdf5", (3, 4), steps=2)
    found = identities(tmp_path / "all")
    assert len({identity.id for identity in found}) == 4 and found[0].origin == "monday/lift.hdf5#demo_3"
    assert identities(tmp_path / "all", contents=False) == found
    alone = identities(tmp_path / "lift.hdf5", hdf5_keys=["action=actions[1:]"])
    assert alone == [(found[0].id, "lift.hdf5#demo_3"), (found[1].id, "lift.hdf5#demo_4")]


def test_files_that_are_read_as_before_have_the_identity_that_release_0_2_0_stored(tmp_path):
    write_aloha(tmp_path / "aloha/episode_0.hdf5", compress=True)
    write_demos(tmp_path / "libero.hdf5", masks={"valid": [1]}, task="open the drawer")
    assert open_source(tmp_path / "aloha").identity() == {"name": "aloha", "metadata": "c2b1b17efa0cf23c"}
    assert open_source(tmp_path / "libero.hdf5").identity() == {
        "name": "libero",
        "metadata": "835b58749308a5c4",
    }


def test_a_job_of_release_0_2_0_goes_on_without_the_attributes_that_are_now_features(tmp_path):
    with h5py.File(write_demos(tmp_path / "libero.hdf5", masks={"valid": [1]}, task="open"), "a") as file:
        for demo in file["data"].values():
            demo.attrs["success"] = True
    source = open_source(tmp_path / "libero.hdf5")
    earlier = source.as_in_earlier_release()
    assert source.schema.leaves.keys() - earlier.schema.leaves.keys() == {"episode_metadata/success"}
    assert earlier.identity() == {"name": "libero", "metadata": "835b58749308a5c4"}

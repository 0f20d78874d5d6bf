"""Runs the examples on recipes, actions, statistics and relabelling, and checks what they give."""

import inspect
import re
import shlex

import numpy as np
import pytest

from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.jobs.demo import write_demo
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS
from tests import recipe_data
from tests.support import REPOSITORY, photo, psnr, read_episodes, read_examples, read_json


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_examples(page, section=None):
    """A block of CSV or JSON is saved under the last file name that the text before it gives."""
    text = (REPOSITORY / "docs" / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    for block in re.finditer(r"```(sh|python|csv|json)\n(.*?)```", text, re.DOTALL):
        language, code = block.groups()
        if language == "python":
            exec(code, {"__name__": "__main__"})
        elif language == "sh":
            for command in re.split(r"^rlds-mod ", code.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                assert main([*shlex.split(command), "--n_workers=1"]) == 0, command
        else:
            with open(re.findall(rf"`(\w+\.{language})`", text[: block.start()])[-1], "w") as file:
                file.write(code)


def stacked(episode, *path):
    values = episode["steps"]
    for key in path:
        values = [value[key] for value in values]
    return np.array(values)


def assert_describes(file, actions, proprio):
    statistics = read_json(file)
    assert (statistics["num_trajectories"], statistics["num_transitions"]) == (
        len(actions),
        sum(map(len, actions)),
    )
    for name, blocks in (("action", actions), ("proprio", proprio)):
        rows = np.vstack(blocks).astype(np.float64)
        expected = {"mean": rows.mean(0), "std": rows.std(0), "q01": np.quantile(rows, 0.01, axis=0)}
        for statistic, values in expected.items():
            np.testing.assert_allclose(statistics[name][statistic], values, atol=1e-7)


def test_libero(tmp_path):
    recipe_data.write_libero(tmp_path / "regenerated/libero_spatial", regenerated=True)
    recipe_data.write_libero(tmp_path / "libero_spatial", regenerated=False)
    run_examples("recipes.md", "LIBERO for OpenVLA")
    folder = tmp_path / "data/libero_spatial_no_noops/1.0.0"
    episodes = read_episodes(folder)
    from_own_files = read_episodes(tmp_path / "data_128/libero_spatial_no_noops/1.0.0")
    for episode, steps in ((episodes[0], [0, 1, 3, 4, 5]), (from_own_files[0], [1, 3, 4, 5])):
        assert stacked(episode, "action")[:, 6].tolist() == [[-1, -1, -1, 1, 1, -1][step] for step in steps]
        assert stacked(episode, "states").ravel().tolist() == steps
        assert (stacked(episode, "reward")[-1], stacked(episode, "is_terminal")[-1]) == (1, True)
        assert stacked(episode, "language_instruction")[0] in (b"open the drawer", b"pick up the bowl")
        for camera in ("image", "wrist_image"):
            for frame, step in zip(stacked(episode, "observation", camera), steps, strict=True):
                seen, later = (photo(64, 64, time)[::-1, ::-1] for time in (step, step + 1))
                assert psnr(frame, seen) > max(25, psnr(frame, later))
    assert len(read_examples(folder)[0]["steps/observation/state"].float_list.value) == 5 * 8
    assert len(read_examples(tmp_path / "ten_each/libero_spatial_no_noops/1.0.0")) == 20
    actions = [np.c_[stacked(episode, "action")[:, :6], [1, 1, 0, 0, 1]] for episode in episodes]
    proprio = [np.insert(stacked(episode, "observation", "state"), 6, 0, axis=1) for episode in episodes]
    assert_describes("libero_stats.json", actions, proprio)


def vectors(example, key):
    return np.float32(example[f"steps/{key}"].float_list.value).reshape(-1, 7)


def bridge_reference(example):
    """The actions and proprioception that OpenVLA trains on."""
    states, grippers = vectors(example, "observation/state"), vectors(example, "action")[:, 6]
    actions = []
    for step in range(1, len(states) - 1):
        decided = [round(value) for value in grippers[step:] if not 0.05 <= value <= 0.95]
        actions.append([*(states[step + 1] - states[step])[:6], decided[0] if decided else grippers[-1]])
    return np.array(actions), np.insert(states[1:-1], 6, 0, axis=1)


def check_bridge(source):
    run_examples("recipes.md", "Bridge")
    examples = [*read_examples(source), *read_examples(source, "val")]
    assert_describes("bridge_stats.json", *zip(*map(bridge_reference, examples), strict=True))
    low, high = (np.array(read_json("bridge_stats.json")["action"][name][:6]) for name in ("q01", "q99"))
    labelled = (e for e in examples if e["steps/language_instruction"].bytes_list.value[0])
    expected = bridge_reference(next(labelled))[0]
    expected[:, :6] = np.clip(2 * (expected[:, :6] - low) / (high - low) - 1, -1, 1)
    (output,) = source.parents[2].glob("standard/*/1.0.0")
    np.testing.assert_allclose(vectors(read_examples(output)[0], "action"), expected, atol=1e-6)


def test_bridge(tmp_path):
    check_bridge(recipe_data.write_bridge(tmp_path / "data"))


def test_bridge_on_real_episodes(tmp_path, shared_data):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/bridge_orig").symlink_to(shared_data / "rlds/bridge_dataset")
    check_bridge(tmp_path / "data/bridge_orig/1.0.0")


def test_droid(tmp_path):
    successes = read_episodes(recipe_data.write_droid(tmp_path / "data"))[::2]
    run_examples("recipes.md", "DROID")
    first_steps = [episode["steps"][0] for episode in read_episodes(tmp_path / "successes/droid/1.0.0")]
    assert [step["language_instruction"] for step in first_steps] == [b"put the cup away", b""]
    assert first_steps[0]["action"].dtype == np.float32
    actions, proprio = [], []
    for episode in successes:
        velocity, gripper = (
            stacked(episode, "action_dict", k) for k in ("cartesian_velocity", "gripper_position")
        )
        actions.append(np.c_[velocity, 1 - gripper])
        proprio.append(
            np.hstack([stacked(episode, "observation", f"{k}_position") for k in ("cartesian", "gripper")])
        )
    assert_describes("droid_stats.json", actions, proprio)


def test_your_own_recordings(tmp_path):
    recipe_data.write_recordings(tmp_path / "recordings")
    run_examples("recipes.md", "Your own recordings")
    folder = tmp_path / "data/my_robot/1.0.0"
    episodes = [*read_episodes(folder), *read_episodes(folder, "val")]
    paths = {str(path.relative_to(tmp_path)).encode() for path in tmp_path.glob("recordings/*/*")}
    assert paths - {e["episode_metadata"]["file_path"] for e in episodes} == {b"recordings/monday/3.npz"}
    assert read_json("my_robot_stats.json")["num_trajectories"] == 9
    assert read_json("lerobot_data/my_robot/meta/info.json")["total_episodes"] == 9


def test_the_pages_on_the_demo_dataset(tmp_path):
    write_demo("demo_data")
    for page in ("actions.md", "statistics.md", "relabelling.md"):
        run_examples(page)

    def instructions(target):
        examples = read_examples(tmp_path / target / "demo/1.0.0")
        return [example["steps/language_instruction"].bytes_list.value[0].decode() for example in examples]

    assert set(instructions("relabelled")) == {"lift the red cube, then wait"}
    old = "pick up the red block"
    assert instructions("by_episode")[:4] == ["take the red cube", old, old, "move to the block"]
    assert len(read_json("delta_stats.json")["proprio"]["mean"]) == 8


def test_the_index_names_every_mod():
    index = (REPOSITORY / "docs/mods.md").read_text().split("## Index")[1].split("\n\n")[1]
    built_in = {
        name for name, mod in TFDS_MOD_FUNCTIONS.items() if ".builtin." in inspect.getmodule(mod).__name__
    }
    assert set(re.findall(r"`(\w+)`", index)) == built_in

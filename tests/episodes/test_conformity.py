"""Datasets whose features.json declares something other than their records hold."""

import copy

import pytest
import tensorflow as tf

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.cli.main import main
from tests.support import edit_json, read_episodes


def observations(spec):
    steps = spec["featuresDict"]["features"]["steps"]["sequence"]["feature"]
    return steps["featuresDict"]["features"]["observation"]["featuresDict"]["features"]


def add_step_key(spec):
    observations(spec)["force"] = copy.deepcopy(observations(spec)["state"])


def add_episode_key(spec):
    spec["featuresDict"]["features"]["force"] = spec["featuresDict"]["features"]["id"]


def state_of_width(width):
    return lambda spec: observations(spec)["state"]["tensor"]["shape"].update(dimensions=[str(width)])


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (add_step_key, "force"),
        (add_episode_key, "force"),
        (state_of_width(3), "state"),
        (state_of_width(4), "state"),
    ],
)
def test_the_key_is_named_and_dropping_it_is_the_cure(robot_copy, modify, capsys, change, key):
    edit_json(robot_copy / "features.json", change)
    with pytest.raises(tf.errors.InvalidArgumentError):
        read_episodes(robot_copy)
    assert main(["verify", str(robot_copy), "--n_workers=1"]) == 1
    assert f"{key}: it" in capsys.readouterr().out
    for on_error in ("fail", "skip"):
        with pytest.raises(RldsModError, match=rf"{key}: it.*drop_features"):
            modify(robot_copy, "filter_success", on_error=on_error)
    cured = modify(robot_copy, f"drop_features('{key}')")
    assert [len(episode["steps"]) for episode in read_episodes(cured)] == [3] * 12

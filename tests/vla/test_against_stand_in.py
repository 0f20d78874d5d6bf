"""The loader and its check, held to a stand-in for OpenVLA's loader."""

from functools import partial

import pytest

from rlds_dataset_mod import openvla, openvla_oft
from tests.vla import stand_in
from tests.vla.arms import arguments, cases, dataset, moves_forward


@pytest.mark.compat
@pytest.mark.parametrize(
    ("ours", "case"),
    [
        (openvla, "mixture"),
        (openvla, "depth and arrays"),
        (openvla_oft, "validation"),
        (openvla_oft, "like DROID"),
    ],
)
def test_samples_length_and_statistics_are_the_same(arms, ours, case):
    theirs = partial(stand_in.make_interleaved_dataset, ours is openvla_oft)
    assert ours.compare_with(theirs, episodes=4, **cases(arms)[case]) == []


def test_the_check_names_each_edit_of_a_fork(arms):
    def edited(sample):
        sample["action"] += 0.001
        sample["observation"]["image_primary"] = sample["observation"]["image_primary"][:, ::-1]
        sample["observation"]["proprio"] = sample["observation"]["proprio"][0]
        return sample | {"reward": 1}

    def fork(**given):
        stream, length, statistics = stand_in.make_interleaved_dataset(False, **given)
        stream.as_numpy_iterator = partial(map, edited, stream.as_numpy_iterator())
        statistics["arm"]["action"]["q99"] += 0.5
        return stream, length + 1, statistics

    given = arguments(dataset(arms, action_proprio_normalization_type="bounds"))
    lines = dict(line.split(": ", 1) for line in openvla.compare_with(fork, episodes=1, **given))
    assert lines.pop("arm, observation/image_primary").startswith("the frames agree to only")
    assert lines == {
        "length": "theirs is 11, and ours 10",
        "statistics/arm/action/q99": "the values differ by up to 0.5",
        "arm, action": "the values differ by up to 0.001, at step 0",
        "arm, observation/proprio": "theirs is float32 (4,), and ours float32 (1, 4), at step 0",
        "arm, reward": "only theirs has it, at step 0",
    }


def test_the_check_notices_samples_that_only_one_side_has(arms):
    def filtering(**given):
        given["dataset_kwargs_list"][0]["dataset_frame_transform_kwargs"] = {"chunk_filter_fn": moves_forward}
        return stand_in.make_interleaved_dataset(True, **given)

    given = arguments(dataset(arms, standardize_fn=_plain), chunks={"future_action_window_size": 1})
    (line,) = openvla_oft.compare_with(filtering, episodes=1, **given)
    assert line.startswith("arm, samples: theirs lacks")
    lines = openvla_oft.compare_with(partial(stand_in.make_interleaved_dataset, False), episodes=1, **given)
    assert "arm, samples: only theirs has one for step 5" in lines


def _plain(trajectory):
    return trajectory | {"language_instruction": trajectory["text"]}

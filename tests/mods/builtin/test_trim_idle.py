"""trim_idle, on recordings whose waits are planted. Stock TFDS reads which steps are left."""

import numpy as np
import pytest

from rlds_dataset_mod import RldsModError, modify_dataset
from tests.support import F, read_examples, write_dataset

BEFORE, MOVING, AFTER = 40, 30, 30
TICK = 0.088  # Degrees, of a 12-bit encoder.
STEPS = np.arange(BEFORE + MOVING + AFTER)
PROGRESS = np.clip((STEPS - BEFORE + 1) / MOVING, 0, 1)[:, None]
MOVES = list(range(BEFORE, BEFORE + MOVING))


def reach(seed, distances=(90, -40, 0)):
    """The last joint is never used, so all of its range is jitter."""
    jitter = np.random.default_rng(seed).integers(-1, 2, (len(STEPS), 3)) * TICK
    return [10, -50, 20] + PROGRESS * distances + jitter


@pytest.fixture
def trim(tmp_path):
    """Returns the numbers of the steps that are left of each (actions, states), and the summary."""

    def run(mod, *recordings, state="state"):
        vector = F.Tensor(shape=(3,), dtype=np.float32)
        features = {"steps": F.Dataset({"t": np.int64, "action": vector, "observation": {state: vector}})}
        episodes = [
            {
                "steps": [
                    {"t": t, "action": np.float32(a), "observation": {state: np.float32(s)}}
                    for t, (a, s) in enumerate(zip(actions, states, strict=True))
                ]
            }
            for actions, states in recordings
        ]
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        source = write_dataset(folder, features, {"train": episodes})
        summary = modify_dataset(source, None, folder / "out", mod, n_workers=1)
        return [list(e["steps/t"].int64_list.value) for e in read_examples(summary.path)], summary

    return run


def test_jittering_targets_lose_their_waits_but_for_the_margin(trim, capsys):
    kept, _ = trim("trim_idle(margin=3)", *((reach(n), reach(n + 10)) for n in range(4)))
    assert kept == [list(range(BEFORE - 3, BEFORE + MOVING + 3))] * 4
    assert "148 steps at the starts and 108 at the ends, 64% in all" in capsys.readouterr().out


def test_what_moves_is_kept(trim):
    pause = np.concatenate([reach(0)[BEFORE:], reach(1)[::-1][: AFTER + MOVING]])
    millimetres = np.hstack([PROGRESS * [400, 200], (STEPS >= 10)[:, None]])  # The gripper closes early.
    creeping = reach(2) + np.minimum(STEPS, BEFORE)[:, None] * [0.3, 0, 0]
    speeds, positions = np.full((100, 3), 0.01), np.cumsum(np.full((100, 3), 0.01), axis=0)
    recordings = [(pause, pause), (millimetres, millimetres), (creeping, creeping), (speeds, positions)]
    (paused, gripped, crept, steady), _ = trim("trim_idle(margin=0)", *recordings)
    assert paused == list(range(len(pause)))
    assert gripped == list(range(10, BEFORE + MOVING))
    assert crept[0] <= 8  # 2% of its 102 degrees, and two ticks of jitter.
    assert steady == list(range(100))


def test_relative_actions_are_idle_at_zero_and_a_still_episode_is_left_whole(trim):
    positions = PROGRESS * [0.3, 0.1, 0]
    deltas, zeros = np.diff(positions, axis=0, prepend=0), np.zeros((4, 3))
    kept, summary = trim("trim_idle(margin=0)", (deltas, positions), (zeros, zeros))
    assert kept == [MOVES, [0, 1, 2, 3]]
    assert summary.warnings == ["trim_idle: it left whole 1 episode in which nothing moves."]


def test_an_arm_that_catches_up_with_its_target_is_trimmed_only_on_request(trim, capsys):
    following = reach(1) + np.maximum(10 - STEPS, 0)[:, None] * 4
    (kept,), _ = trim("trim_idle(margin=0)", (reach(0), following))
    assert kept[0] == 0
    assert 'To trim those too, give keys="action"' in capsys.readouterr().out
    assert trim('trim_idle(margin=0, keys="action")', (reach(0), following))[0] == [MOVES]


def test_it_says_what_it_lacks(trim):
    kept, summary = trim("trim_idle", (reach(0), reach(1)), state="force")
    assert kept == [list(STEPS)]
    assert 'If the actions are absolute, give keys="action"' in summary.warnings[0]
    with pytest.raises(RldsModError, match="no feature matches 'joints'"):
        trim('trim_idle(keys="joints")', (reach(0), reach(1)))

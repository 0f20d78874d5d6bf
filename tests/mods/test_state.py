"""Mods that remember earlier episodes."""

import itertools

import numpy as np
import pytest

from rlds_dataset_mod import ModError, modify_dataset
from rlds_dataset_mod.mods import EpisodeFilter, ValueMod
from tests.support import ids, read_episodes

SEEN = set()


class FirstOfEachTask(EpisodeFilter):
    """The 12 episodes of `train`, and the 3 of `val`, take turns among four instructions."""

    def __init__(self):
        self.seen = set()

    def memory(self):
        return self.seen

    def keep(self, episode):
        task = episode["language_instruction"][0]
        is_new = task not in self.memory()
        self.memory().add(task)
        return is_new


class InAGlobal(FirstOfEachTask):
    def memory(self):
        return SEEN


class FromSetup(FirstOfEachTask):
    def setup(self):
        self.seen = set()


@pytest.mark.parametrize("mod", [FirstOfEachTask, InAGlobal, FromSetup])
def test_a_preview_and_a_dry_run_leave_no_trace(robot, tmp_path, mod):
    arguments, options = (robot, None, tmp_path, [mod()]), {"n_workers": 1, "splits": ["train"]}
    modify_dataset(*arguments, dry_run=True, **options)
    summary = modify_dataset(*arguments, preview=tmp_path / "preview.png", **options)
    SEEN.clear()
    assert ids(summary.path) == [0, 1, 2, 3]
    if mod is not InAGlobal:
        (warning,) = summary.warnings
        assert "changes its attribute seen" in warning
        assert "SEQUENTIAL = True" in warning


@pytest.mark.parametrize(("base", "workers"), [(FirstOfEachTask, 2), (InAGlobal, 1), (FromSetup, 1)])
def test_a_sequential_mod_starts_each_split_afresh(robot, tmp_path, base, workers):
    mods = [type("Ordered", (base,), {"SEQUENTIAL": True})]
    assert modify_dataset(robot, None, tmp_path, mods, dry_run=True).splits == {"train": 4, "val": 3}
    summary = modify_dataset(robot, None, tmp_path, mods, n_workers=workers)
    assert (ids(summary.path), ids(summary.path, "val"), summary.warnings) == ([0, 1, 2, 3], [12, 13, 14], [])


def test_a_sequential_mod_gives_the_same_after_a_resume(robot, tmp_path):
    stop = tmp_path / "stop"

    class Number(ValueMod):
        KEYS, SEQUENTIAL = "action", True
        numbers = itertools.count()

        def apply(self, value, leaf):
            if value[0] == 7 and stop.exists():
                raise RuntimeError("stopped")
            return np.full(3, next(self.numbers), np.float32)

    stop.touch()
    with pytest.raises(ModError, match="stopped"):
        modify_dataset(robot, None, tmp_path, [Number], n_workers=1)
    stop.unlink()
    output = modify_dataset(robot, None, tmp_path, [Number], n_workers=1).path
    assert [step["action"][0] for episode in read_episodes(output) for step in episode["steps"]] == list(
        range(36)
    )

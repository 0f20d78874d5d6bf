"""The public bases that look at every episode first, alone and beside merges and sequential mods."""

import inspect
from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod import ModError, RldsModError, merge_datasets
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeFilter, FirstPassFilter
from tests.jobs.tasks import sorted_by_task, write_tasks
from tests.support import F, ids, read_examples


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    return [
        write_tasks(folder, {"train": sorted_by_task(range(1, 6), 2)}, name="monday"),
        write_tasks(
            folder,
            {"train": sorted_by_task(range(6, 13), 2)},
            name="tuesday",
            extra={"note": (F.Text(), "x")},
        ),
    ]


def merge(days, target, mods, n_workers=1, **options):
    return Path(
        merge_datasets(days, target, "week", mods, keep_common=True, n_workers=n_workers, **options).path
    )


def first_actions(folder):
    return [example["steps/action"].float_list.value[0] for example in read_examples(folder)]


# In a file of its own, so that workers need not import this one, and TensorFlow with it.
PLUGIN = """
import numpy as np
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods import FirstPassFilter, FirstPassMod

class Centre(FirstPassMod):
    def look(self, episode):
        return episode["action"].mean(axis=0)

    def decide(self, facts):
        return facts["train"].values.mean(axis=0)

    def edit(self, episode):
        episode["action"] = episode["action"] - self.decision

{}
TFDS_MOD_FUNCTIONS.update(centre=Centre, above_the_median=AboveTheMedian)
"""


class AboveTheMedian(FirstPassFilter):
    def look(self, episode):
        return abs(episode["action"][0, 0])

    def decide(self, facts):
        return {split: values > np.median(values) for split, (_, values) in facts.items()}


class EveryOther(EpisodeFilter):
    SEQUENTIAL = True
    seen = 0

    def keep(self, episode):
        self.seen += 1
        return self.seen % 2 == 0


class FirstSeven(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        return ds.take(7)


@pytest.mark.parametrize("n_workers", [1, 2])
def test_each_mod_looks_at_what_the_mods_before_it_leave(days, tmp_path, n_workers):
    # 1 to 10 are left, and centred on 5.5. Those further than the median of 2.5 from it are kept.
    (plugin := tmp_path / "plugin.py").write_text(PLUGIN.format(inspect.getsource(AboveTheMedian)))
    folder = merge(days, tmp_path, "limit_episodes(10), centre, above_the_median", n_workers, plugin=plugin)
    assert ids(folder) == [1, 2, 9, 10]
    assert first_actions(folder) == [-4.5, -3.5, 3.5, 4.5]


def test_a_sequential_mod_runs_on_from_one_source_to_the_next(days, tmp_path):
    assert ids(merge(days, tmp_path / "a", [EveryOther])) == [2, 4, 6, 8, 10, 12]
    assert ids(merge(days, tmp_path / "b", ["filter_success", FirstSeven, "filter_length(min_steps=1)"])) == [
        1,
        3,
        4,
        6,
        7,
        9,
        10,
    ]


def test_a_sequential_mod_shares_a_run_with_first_passes(days, tmp_path):
    # 7 to 12 are above the median, of which every other is 8, 10 and 12.
    assert ids(merge(days, tmp_path / "a", [AboveTheMedian, EveryOther, "limit_episodes(2)"])) == [8, 10]
    assert ids(merge(days, tmp_path / "b", ["limit_episodes(1, per='task')", FirstSeven])) == [
        1,
        2,
        4,
        6,
        8,
        10,
        12,
    ]
    grouped = merge(days, tmp_path / "c", [EveryOther], val_fraction=0.5, val_by="task")
    assert sorted(ids(grouped) + ids(grouped, "val")) == [2, 4, 6, 8, 10, 12] and len(ids(grouped)) == 3
    with pytest.raises(RldsModError, match="limit_episodes cannot tell which episodes FirstSeven drops"):
        merge(days, tmp_path / "d", [FirstSeven, "limit_episodes(2)"])


@pytest.mark.parametrize(
    "hooks, message",
    [
        ({"look": lambda self, episode: np.zeros(episode.index + 1)}, "a fact of one shape and kind"),
        ({"look": lambda self, episode: {"a": 1}}, r"look\(\) must return a number"),
        ({"decide": lambda self, facts: {"train": [True]}}, "must return 5 bools for train"),
        ({"decide": lambda self, facts: None}, "must return a dict with the splits train"),
        ({"decide": lambda self, facts: {"train": [0, 1, 2, 3, 4.5]}}, "must return 5 bools for train"),
        ({"decide": lambda self, facts: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_faulty_hook_is_named(days, modify, hooks, message):
    with pytest.raises(ModError, match=f"(?s)Faulty.*{message}"):
        modify(days[0], [type("Faulty", (AboveTheMedian,), hooks)])

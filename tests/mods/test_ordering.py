"""Filters that run ahead of image mods."""

import numpy as np

from rlds_dataset_mod.mod_functions import ResizeAndJpegEncode
from rlds_dataset_mod.mods import bases
from tests.support import F, ids, photo, read_json, rlds_episode, rlds_features, write_dataset


def test_a_resize_never_sees_the_episodes_that_a_later_filter_drops(robot, modify, monkeypatch):
    seen, process = [], bases.ValueMod._process

    def noting(mod, episode, tally):
        seen.append(episode.index)
        return process(mod, episode, tally)

    monkeypatch.setattr(bases.ValueMod, "_process", noting)
    output = modify(
        robot, [ResizeAndJpegEncode(size=16), "filter_success,sample_episodes(every=2)"], splits="train"
    )
    assert ids(output) == seen == [0, 4, 6, 10]
    assert [mod["dropped_episodes"] for mod in read_json(output / "provenance.json")["mods"]] == [0, 4, 4]


def test_a_filter_stays_behind_a_mod_that_changes_what_it_reads(tmp_path, modify):
    features = rlds_features(
        {"image": F.Image(shape=(64, 64, 3))}, matrix=F.Tensor(shape=(9,), dtype=np.float32)
    )
    episodes = [
        rlds_episode(
            n, [{"image": photo(64, 64)}], matrix=np.array([focal, 0, 0, 0, 1, 0, 0, 0, 1], np.float32)
        )
        for n, focal in enumerate((100, 300))
    ]
    source = write_dataset(tmp_path, features, {"train": episodes})
    mods = (
        "resize_and_jpeg_encode(size=32, intrinsics={'image': 'matrix'}), filter_episodes('matrix', max=60)"
    )
    assert ids(modify(source, mods)) == [0]

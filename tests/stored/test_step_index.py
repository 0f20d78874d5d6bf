"""Step indexes of format 1, one for each kind of place, still give their sources' episodes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.pipeline.opening import open_pipeline
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.training.building import index_location, open_index
from rlds_dataset_mod.training.index import StepIndex
from rlds_dataset_mod.training.index_file import IndexFile

STORED = Path(__file__).parent / "format_3_step_index"
MODS = "subsample_steps(2),flip_images"


def pipeline_of(name, tmp_path):
    """With the times that its files had when the index was built."""
    folder = shutil.copytree(STORED / name, tmp_path / name)
    for file in folder.rglob("*"):
        os.utime(file, (1e9, 1e9))
    return open_pipeline(folder, mods=MODS, options=Options(splits="train", n_workers=1))


@pytest.mark.parametrize(("name", "needs"), [("rlds", "numpy"), ("lerobot", "pyarrow"), ("hdf5", "h5py")])
def test_a_stored_index_gives_the_episodes(tmp_path, name, needs):
    pytest.importorskip(needs)
    pipeline = pipeline_of(name, tmp_path)
    index = StepIndex(
        IndexFile(locate(STORED / f"{name}.steps1")), pipeline.selection.shards, pipeline.packed()
    )
    expected = [dict(episode) for span in pipeline.spans() for episode in pipeline.episodes(span)]
    assert index.lengths.tolist() == [2, 2]
    np.testing.assert_equal([dict(index.episode(number)) for number in range(2)], expected)


def test_a_stored_index_is_not_built_again(tmp_path):
    pipeline, cache = pipeline_of("rlds", tmp_path), tmp_path / "cache"
    cache.mkdir()
    file = Path(shutil.copy(STORED / "rlds.steps1", index_location(pipeline, cache).url))
    before = file.stat()
    assert len(open_index(pipeline, cache)) == 2 and os.path.samestat(before, file.stat())

"""--splits with slices, held to stock TFDS."""

import itertools

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.selection import select_episodes
from tests.support import ids, write_dataset


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    splits = {"train": [{"id": n} for n in range(50)], "val": [{"id": n} for n in range(50, 57)]}
    return write_dataset(tmp_path_factory.mktemp("data"), {"id": np.int64}, splits, shards=4)


def test_slices_name_the_episodes_that_tfds_reads(numbered):
    source, splits = open_source(numbered), tfds.builder_from_directory(str(numbered)).info.splits
    bounds = {
        "%": ["", 0, 1, 3, 5, 12.5, 25, 50, 99, 100, -1, -2, -5, -33],
        "": ["", 0, 1, 6, 7, -1, -7, 13, 51],
        "shard": ["", 1, 3, -1, 4],
    }
    selectors = ["0shard", "2shard", "-1shard", "-2shard", "10:50%"] + [
        ":".join(f"{bound}{unit}" if bound != "" else "" for bound in pair)
        for unit, values in bounds.items()
        for pair in itertools.product(values, repeat=2)
        if pair != ("", "")
    ]
    for split, selector in itertools.product(splits, selectors):
        text = f"{split}[{selector}]"
        if "-1%" in selector or (split == "val" and ("-2%" in selector or "-5%" in selector)):
            continue  # They round to 0.
        try:
            (resolved,) = tfds.core.ReadInstruction.from_spec(text).to_absolute(splits)
            expected = list(range(splits[split].num_examples))[resolved.from_ : resolved.to]
        except ValueError:
            expected = []
        if expected:
            assert select_episodes(source, Console(), [text]).indexes(split) == expected, text
        else:
            with pytest.raises(RldsModError, match=r"holds none|reaches past"):
                select_episodes(source, Console(), [text])


def test_a_share_from_the_end_that_rounds_to_nothing_is_not_the_whole_split(numbered):
    source = open_source(numbered)
    with pytest.raises(RldsModError, match="holds none of the 7 episodes"):
        select_episodes(source, Console(), ["val[-5%:]"])
    assert select_episodes(source, Console(), ["val[:-5%]"]).indexes("val") == list(range(7))


def test_all_with_a_slice_is_not_the_job_of_the_slice(numbered, modify, tmp_path):
    modify(numbered, None, splits="train[:4],val", target_dir=tmp_path)
    with pytest.raises(RldsModError, match="slices: was"):
        modify(numbered, None, splits="train[:4],all", target_dir=tmp_path)


def test_slices_are_written_and_are_part_of_the_job(numbered, modify, tmp_path):
    output = modify(numbered, None, splits="train[2:4]+train[3:5]+train[7:9],val[-2:]", target_dir=tmp_path)
    assert (ids(output), ids(output, "val")) == ([2, 3, 4, 7, 8], [55, 56])
    with pytest.raises(RldsModError, match="slices: was"):
        modify(numbered, None, splits="train[2:4],val[-2:]", target_dir=tmp_path)
    assert ids(modify(numbered, None, splits="train[20%:]", max_episodes=4)) == [10, 11, 12, 13]


@pytest.mark.parametrize("text", ["train[3]", "train[1.5:]", "train[1%:2shard]", "train[::2]", "train[]"])
def test_a_malformed_slice_is_refused(numbered, modify, text):
    with pytest.raises(RldsModError, match="is not a slice"):
        modify(numbered, None, splits=text)

import copy
import json
import subprocess
import sys
from itertools import chain, islice

import pytest

from tests.records.oracle import ids, write_ids

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

from rlds_dataset_mod.torch import MultiTFRecordDataset, TFRecordDataset  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def load(dataset, workers=0, **options):
    context = "fork" if workers else None
    return DataLoader(dataset, None, num_workers=workers, multiprocessing_context=context, **options)


@pytest.mark.parametrize(
    ("has_index", "compression"), [(True, ""), (False, ""), (True, "ZLIB"), (False, "GZIP")]
)
def test_each_record_comes_once_across_ranks_with_different_numbers_of_workers(
    tmp_path, has_index, compression
):
    path, index = write_ids(tmp_path / "a.tfrecord", range(50), compression)
    datasets = [
        TFRecordDataset(path, index if has_index else None, shuffle_queue_size=4, rank=rank, world_size=3)
        for rank in range(3)
    ]
    found = [ids(load(dataset, workers)) for dataset, workers in zip(datasets, (3, 0, 2), strict=True)]
    assert sorted(chain(*found)) == list(range(50))
    if has_index:
        assert list(map(len, datasets)) == list(map(len, found))
    else:
        with pytest.raises(TypeError, match="without an index"):
            len(datasets[0])


@pytest.mark.parametrize("has_index", [True, False])
def test_a_finite_mix_gives_each_record_once_and_equal_batches_on_request(tmp_path, has_index):
    files = {"a": range(1), "b": range(1, 5), "c": [], "d": range(5, 6), "e": range(6, 23)}
    for name, numbers in files.items():
        write_ids(tmp_path / f"{name}.tfrecord", numbers, "GZIP" if name == "b" else "")

    def dataset(rank, **options):
        patterns = tmp_path / "{}.tfrecord", tmp_path / "{}.tfindex" if has_index else None
        weights = dict.fromkeys(files, 1)
        return MultiTFRecordDataset(
            *patterns, weights, ["id"], infinite=False, rank=rank, world_size=3, **options
        )

    assert sorted(chain(*(ids(load(dataset(rank), 2)) for rank in range(3)))) == list(range(23))
    loaders = [
        DataLoader(dataset(rank, equal_counts=True), 3, num_workers=2, multiprocessing_context="fork")
        for rank in range(3)
    ]
    batches = [[batch["id"].flatten().tolist() for batch in loader] for loader in loaders]
    assert [list(map(len, rank)) for rank in batches] == [[3, 3, 1]] * 3
    assert len(set(chain(*chain(*batches)))) == 21 and len(loaders[0].dataset) == 7


def test_equal_counts_drop_other_records_each_shuffled_epoch(tmp_path):
    path, _ = write_ids(tmp_path / "a.tfrecord", range(7))
    dataset = TFRecordDataset(path, shuffle_queue_size=9, seed=0, rank=0, world_size=2, equal_counts=True)
    epochs = [ids(dataset) for _ in range(5)]
    assert {len(epoch) for epoch in epochs} == {3} and set(chain(*epochs)) == {0, 2, 4, 6}


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "persistent_workers": True}])
def test_a_seed_fixes_each_epoch_and_epochs_differ(tmp_path, options):
    files = write_ids(tmp_path / "a.tfrecord", range(40))
    dataset = copy.deepcopy(TFRecordDataset(*files, shuffle_queue_size=8, seed=5))
    loader = load(dataset, **options)
    first, second = ids(loader), ids(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(40))
    dataset.set_epoch(1)
    assert ids(loader) == second
    assert ids(load(TFRecordDataset(*files, shuffle_queue_size=8, seed=5), **options)) == first


@pytest.mark.parametrize("workers", [0, 2])
def test_without_a_seed_the_order_follows_torch(tmp_path, workers):
    loader = load(
        TFRecordDataset(*write_ids(tmp_path / "a.tfrecord", range(40)), shuffle_queue_size=8), workers
    )
    torch.manual_seed(0)
    first, second = ids(loader), ids(loader)
    torch.manual_seed(0)
    assert ids(loader) == first != second


def test_an_infinite_mix_with_a_transform(tmp_path):
    write_ids(tmp_path / "a.tfrecord", [7])
    dataset = MultiTFRecordDataset(tmp_path / "{}.tfrecord", None, {"a": 1}, None, 3, lambda r: r["id"] * 2)
    assert dataset and [item.item() for item in islice(load(dataset, 2), 9)] == [14] * 9


def test_a_workers_error_keeps_its_type_and_names_the_file(tmp_path):
    path, _ = write_ids(tmp_path / "a.tfrecord", range(3))
    items = iter(load(TFRecordDataset(path, None, ["label"]), 1))
    with pytest.raises(KeyError, match=r"a.tfrecord: record 0: there is no feature 'label'"):
        next(items)
    assert list(items) == []


RANK = """
import json, sys, torch
from rlds_dataset_mod.torch.dataset import TFRecordDataset

if __name__ == "__main__":
    path, store, rank = sys.argv[1:]
    dataset = TFRecordDataset(path, shuffle_queue_size=9, seed=0)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    context = "spawn" if rank == "0" else "fork"
    loader = torch.utils.data.DataLoader(dataset, num_workers=1, multiprocessing_context=context)
    print(json.dumps([[batch["id"].item() for batch in loader] for _ in range(2)]))
    assert "tensorflow" not in sys.modules
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


def test_real_ranks_with_spawned_and_forked_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    path, _ = write_ids(tmp_path / "a.tfrecord", range(21))
    (tmp_path / "rank.py").write_text(RANK)
    command = [sys.executable, tmp_path / "rank.py", path, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, text=True) for rank in "01"]
    try:
        spawned, forked = [json.loads(rank.communicate(timeout=200)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert sorted(spawned[0] + forked[0]) == sorted(spawned[1] + forked[1]) == list(range(21))
    assert spawned[0] != spawned[1]

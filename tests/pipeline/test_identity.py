"""Ids and origins, through merges, shuffles and splits, and the lists that go by them."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from rlds_dataset_mod import RldsModError, merge_datasets, modify_dataset, open_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeFilter
from tests.jobs.tasks import sorted_by_task, write_tasks
from tests.support import ids, read_records, shard_paths, write_records


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    return [
        write_tasks(folder, {"train": sorted_by_task(numbers, 2)}, name=name)
        for name, numbers in (("monday", range(1, 13)), ("tuesday", range(13, 25)))
    ]


def merge(sources, target, mods=None, **options):
    return Path(merge_datasets(sources, target, "week", mods, n_workers=1, quiet=True, **options).path)


def identities(folder):
    """By the number that each episode stores."""
    return {int(e["id"]): (e.id, e.origin) for split in open_dataset(folder).values() for e in split}


def scan(folder, file, *flags):
    assert main(["scan", str(folder), f"--out={file}", "--n_workers=1", "--quiet", *flags]) == 0
    return read_rows(file)


def read_rows(file):
    with open(file, newline="") as stream:
        return list(csv.DictReader(stream))


def save_rows(file, rows):
    with open(file, "w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def dropping(file):
    return f'select_episodes(file="{file}", invert=True)'


class Unchanged(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        return ds.map(lambda episode: episode)


def test_they_survive_a_chain_of_runs_and_the_records_keep_their_bytes(days, tmp_path, modify):
    first = identities(days[0]) | identities(days[1])
    assert len({found for found, _ in first.values()}) == 24
    assert first[18][1] == "tuesday-train.tfrecord-00001-of-00003#1"
    merged = merge(days, tmp_path, shuffle=True, val_fraction=0.25)
    assert identities(merged) == first
    written = read_records(merged) + read_records(merged, "val")
    assert sorted(written) == sorted(read_records(days[0]) + read_records(days[1]))
    assert identities(modify(merged, ["trim_steps(1)", Unchanged], output_name="later")) == first


def test_a_list_from_a_descendant_drops_the_same_recordings_in_its_sources(days, tmp_path, modify):
    options = {"shuffle": True, "val_fraction": 0.25}
    merged = merge(days, tmp_path / "first", **options)
    numbers = {split: ids(merged, split) for split in ("train", "val")}
    bad = {2, 7, 13, numbers["val"][0]}
    rows = [
        row for row in scan(merged, tmp_path / "all.csv") if numbers[row["split"]][int(row["episode"])] in bad
    ]
    mods = dropping(save_rows(tmp_path / "bad.csv", rows))
    again = merge(days, tmp_path / "second", mods, **options)
    assert sorted(ids(again) + ids(again, "val")) == sorted(set(range(1, 25)) - bad)
    summary = modify_dataset(days[0], target_dir=tmp_path / "third", mods=mods, n_workers=1)
    assert ids(summary.path) == sorted(set(range(1, 13)) - bad)
    assert f"{len(bad)} ids in" in summary.warnings[0]
    (tmp_path / "plain.txt").write_text("".join(f"{row['id']}\n" for row in rows))
    assert ids(merge(days, tmp_path / "kept", f'select_episodes(file="{tmp_path / "plain.txt"}")')) == sorted(
        bad
    )


def test_dropping_the_rows_of_duplicates_keeps_the_first_copy(days, tmp_path, modify):
    twice = [days[0], shutil.copytree(days[0], tmp_path / "copy" / "monday" / "1.0.0")]
    merged = merge(twice, tmp_path / "merged", shuffle=True)
    rows = scan(merged, tmp_path / "all.csv")
    copies = save_rows(tmp_path / "copies.csv", [row for row in rows if "duplicate" in row["findings"]])
    firsts = save_rows(tmp_path / "firsts.csv", [row for row in rows if "duplicate" not in row["findings"]])
    merge(twice, tmp_path / "listed", "drop_duplicates", dropped=tmp_path / "dropped.csv")
    for mods in (dropping(copies), dropping(tmp_path / "dropped.csv"), f'select_episodes(file="{firsts}")'):
        assert sorted(ids(modify(merged, mods))) == list(range(1, 13))
        assert ids(modify(days[0], mods)) == list(range(1, 13))
        assert ids(merge(twice, tmp_path / "again", mods, overwrite=True)) == list(range(1, 13))


def test_the_dropped_table_and_mods_see_them(days, tmp_path):
    class FromTheLastShard(EpisodeFilter):
        def keep(self, episode):
            return "00002-of-00003" in episode.origin and len(episode.id) == 16

    assert ids(merge(days, tmp_path, [FromTheLastShard], dropped=tmp_path / "d.csv")) == [
        *range(9, 13),
        *range(21, 25),
    ]
    first = identities(days[0]) | identities(days[1])
    listed = [(row["id"], row["origin"]) for row in read_rows(tmp_path / "d.csv")]
    assert listed == [first[number] for number in (*range(1, 9), *range(13, 21))]


def test_a_column_id_of_the_users_own_is_not_taken_for_ids(days, tmp_path, modify):
    file = save_rows(tmp_path / "own.csv", [{"id": "take 7", "split": "train", "episode": 3}])
    assert ids(modify(days[0], f'select_episodes(file="{file}")')) == [4]
    hashes = [{"id": digit * 16, "episode": n} for n, digit in enumerate("3d")]
    assert ids(modify(days[0], f'select_episodes(file="{save_rows(file, hashes)}")')) == [1, 2]
    blank = save_rows(file, [{"split": "train", "episode": 3, "id": "", "origin": ""}])
    summary = modify_dataset(days[0], None, tmp_path / "blank", dropping(blank), n_workers=1)
    assert "no row has an id" in summary.warnings[0] and 4 not in ids(summary.path)
    cut = [{"id": identities(days[0])[1][0]}, {"id": "d41d8"}]
    with pytest.raises(RldsModError, match="line 3 has 'd41d8' where an episode's id is needed"):
        modify(days[0], dropping(save_rows(tmp_path / "cut.csv", cut)))


def test_a_list_of_ids_is_refused_where_episodes_have_none(days, tmp_path, modify):
    class FirstFew(Unchanged):
        @classmethod
        def mod_dataset(cls, ds):
            return ds.take(3)

    file = save_rows(tmp_path / "bad.csv", [{"id": identities(days[0])[1][0]}])
    with pytest.raises(RldsModError, match="lists ids, but the episodes have none here"):
        modify(days[0], [FirstFew, dropping(file)])


@pytest.mark.parametrize("harm", ["records reordered", "lines reordered", "cut", "deleted"])
def test_a_side_file_that_does_not_match_is_not_trusted(days, tmp_path, capsys, harm):
    merged = merge(days, tmp_path)
    right, file = identities(merged), merged / "episode_ids.tsv"
    lines = file.read_text().splitlines(keepends=True)
    if harm == "records reordered":
        (shard,) = shard_paths(merged)
        write_records(shard, read_records(merged)[::-1])
    elif harm == "deleted":
        file.unlink()
    else:
        file.write_text("".join(lines[:-1] if harm == "cut" else lines[::-1]))
    assert not set(identities(merged).values()) & set(right.values())
    assert "episode_ids.tsv is missing or does not match the shards" in capsys.readouterr().err


def test_someone_elses_file_of_that_name_is_named_in_a_warning(days, tmp_path):
    source = shutil.copytree(days[0], tmp_path / "monday" / "1.0.0")
    (source / "episode_ids.tsv").write_text("take 1\n")
    first = modify_dataset(source, None, tmp_path / "first", output_name="copy", n_workers=1)
    assert "not copied: episode_ids.tsv" in first.warnings[0]
    assert not modify_dataset(first.path, None, tmp_path / "second", output_name="copy", n_workers=1).warnings


@pytest.mark.parametrize("val_by", [None, "task"])
def test_a_stable_validation_set_keeps_its_episodes_when_data_is_added(days, tmp_path, val_by):
    options = {"val_fraction": 0.4, "stable_val": True, "val_by": val_by}
    before = set(ids(merge(days[1:], tmp_path / "before", **options), "val"))
    grown = merge(days, tmp_path / "after", shuffle=True, **options)
    after = set(ids(grown, "val"))
    assert 0 < len(before) < 12 and after & set(range(13, 25)) == before
    if val_by:
        assert not {number // 2 for number in after} & {number // 2 for number in ids(grown)}
    assert json.loads((grown / "provenance.json").read_text())["job"]["stable_val"] is True

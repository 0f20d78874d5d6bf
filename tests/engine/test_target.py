import os
import shutil

import pytest

from rlds_dataset_mod import ModError, RldsModError, modify_dataset
from rlds_dataset_mod.mods import EpisodeFilter
from tests.support import edit_json, folder_bytes, read_records, shard_paths, write_records


def run(source, target_dir, mods="filter_success", **options):
    return modify_dataset(source, target_dir=target_dir, mods=mods, n_workers=1, **options)


@pytest.mark.parametrize(
    "spelling", ["data", "data/", "link", "data/robot/../../data", "data/robot/1.0.0/inside", "deep/../.."]
)
def test_the_source_is_refused_as_target(robot_copy, tmp_path, spelling):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    (tmp_path / "deep").symlink_to(robot_copy)
    before = sorted(tmp_path.rglob("*")), folder_bytes(robot_copy)
    with pytest.raises(RldsModError, match="overlaps the source"):
        run(robot_copy, f"{tmp_path}/{spelling}", overwrite=True)
    assert (sorted(tmp_path.rglob("*")), folder_bytes(robot_copy)) == before


def test_a_source_of_links_into_the_target_is_refused(robot_copy, tmp_path):
    links = shutil.copytree(robot_copy, tmp_path / "links" / "robot" / "1.0.0", copy_function=os.symlink)
    with pytest.raises(RldsModError, match="overlaps the source"):
        run(links, tmp_path / "data", overwrite=True)


def test_the_same_job_is_done_even_from_a_copy_of_the_source(robot, robot_copy, tmp_path, capsys):
    first = run(robot, tmp_path)
    shard_paths(robot_copy)[0].touch()
    again = run(robot_copy, tmp_path, "filter_success(key=None)")
    assert (again.status, again.splits) == ("already_done", first.splits)
    assert "Already done" in capsys.readouterr().out


def test_another_job_is_refused_with_the_difference(robot_copy, tmp_path):
    run(robot_copy, tmp_path, "trim_steps(first=1)")
    before = folder_bytes(tmp_path / "robot" / "1.0.0")
    with pytest.raises(RldsModError, match=r"trim_steps parameters first: was 1, now 2\n.*--overwrite"):
        run(robot_copy, tmp_path, "trim_steps(first=2)")
    with pytest.raises(RldsModError, match="the mods: was trim_steps, now filter_success"):
        run(robot_copy, tmp_path)
    write_records(shard_paths(robot_copy)[0], read_records(robot_copy)[3::-1])
    with pytest.raises(RldsModError, match="shards have changed"):
        run(robot_copy, tmp_path, "trim_steps(first=1)")
    assert folder_bytes(tmp_path / "robot" / "1.0.0") == before


def test_a_damaged_output_is_not_called_done(robot, tmp_path):
    output = run(robot, tmp_path).path
    sound, shard = folder_bytes(output), shard_paths(output)[0]
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(RldsModError, match=f"missing or damaged: {shard.name}"):
        run(robot, tmp_path)
    shard.write_bytes(shard.read_bytes() + b"?")
    assert run(robot, tmp_path, overwrite=True).status == "converted"
    assert folder_bytes(output) == sound


def test_overwrite_keeps_the_old_dataset_until_the_new_is_whole(robot, robot_copy, tmp_path):
    class Breaks(EpisodeFilter):
        def keep(self, episode):
            return 1 // (7 - episode.index) < 9

    with pytest.raises(RldsModError, match=r"no provenance\.json"):
        run(robot, tmp_path / "data")
    with pytest.raises(ModError):
        run(robot, tmp_path / "data", [Breaks], overwrite=True)
    assert folder_bytes(robot_copy) == folder_bytes(robot)
    run(robot, tmp_path / "data", overwrite=True)
    assert folder_bytes(robot_copy) == folder_bytes(run(robot, tmp_path / "fresh").path)


def test_only_a_dataset_is_ever_replaced(robot, tmp_path):
    thesis = tmp_path / "robot" / "1.0.0" / "thesis.tex"
    thesis.parent.mkdir(parents=True)
    thesis.write_text("years of work")
    with pytest.raises(RldsModError, match=r"not a dataset.*thesis\.tex"):
        run(robot, tmp_path, overwrite=True)
    thesis.unlink()
    assert run(robot, tmp_path).status == "converted"


def test_provenance_from_a_later_release_is_not_guessed_at(robot, tmp_path):
    output = run(robot, tmp_path).path
    edit_json(f"{output}/provenance.json", lambda provenance: provenance.update(format_version=2))
    with pytest.raises(RldsModError, match=r"format version 2.*Upgrade"):
        run(output, tmp_path / "next")


def test_a_mod_that_fills_a_cache_is_still_the_same_mod(robot, tmp_path):
    class Caches(EpisodeFilter):
        LIMIT, seen = 5, []

        def keep(self, episode):
            self.seen.append(episode.index)
            return episode.index < self.LIMIT

    assert [run(robot, tmp_path, [Caches]).status for _ in range(2)] == ["converted", "already_done"]
    Caches.LIMIT = 6
    with pytest.raises(RldsModError, match="Caches code"):
        run(robot, tmp_path, [Caches])

"""What an export keeps in meta/rlds goes back only to the episode that it was written for."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot import side_rows
from rlds_dataset_mod.formats.registry import open_source
from tests.formats.lerobot.test_import import edit_table
from tests.formats.lerobot.test_variations import episodes_of
from tests.storage.hub_server import open_hub
from tests.support import edit_json


@pytest.fixture(scope="module")
def original(robot, tmp_path_factory):
    options = {"to": "lerobot-v2.1", "fps": 5, "splits": "train", "max_episodes": 3, "n_workers": 1}
    mods = "drop_features(['image','wrist_image'])"
    return convert_dataset(robot, tmp_path_factory.mktemp("export"), mods=mods, **options).path


@pytest.fixture
def exported(original, tmp_path):
    return shutil.copytree(original, tmp_path / "robot")


def data_file(folder, number):
    return folder / f"data/chunk-000/episode_{number:06}.parquet"


def delete_first_episode(folder):
    for number in (0, 1):
        data_file(folder, number + 1).replace(data_file(folder, number))
        edit_table(data_file(folder, number), episode_index=[number] * 3)
    lines = (folder / "meta/episodes.jsonl").read_text().splitlines(keepends=True)
    (folder / "meta/episodes.jsonl").write_text("".join(lines[:2]))
    edit_json(folder / "meta/info.json", lambda info: info.update(total_episodes=2, splits={}))


def test_rows_follow_their_episodes_when_those_are_numbered_anew(robot, exported):
    identities = [(episode.id, episode.origin) for episode in episodes_of(robot)[:3]]
    assert [(episode.id, episode.origin) for episode in episodes_of(exported)] == identities
    delete_first_episode(exported)
    episodes = episodes_of(exported)
    assert [(episode["id"], episode["success"]) for episode in episodes] == [(1, True), (2, False)]
    assert [(episode.id, episode.origin) for episode in episodes] == identities[1:]


def test_a_new_recording_of_equal_length_gets_no_other_episodes_row(exported):
    before = [episode.id for episode in episodes_of(exported)]
    delete_first_episode(exported)
    shutil.copy(data_file(exported, 1), data_file(exported, 2))
    edit_table(data_file(exported, 2), episode_index=[2] * 3, action=[[9.0, 9.0, 9.0]] * 3)
    with open(exported / "meta/episodes.jsonl", "a") as file:
        print(json.dumps({"episode_index": 2, "tasks": [], "length": 3}), file=file)
    assert any("id, success are left out" in warning for warning in open_source(exported).warnings)
    episodes = episodes_of(exported)
    assert not any("success" in episode for episode in episodes)
    assert [episode.id for episode in episodes[:2]] == before[1:] and episodes[2].id not in before


def test_an_episode_is_checked_when_it_is_read_if_its_file_kept_its_size(exported, monkeypatch):
    monkeypatch.setattr(side_rows, "_MAX_BYTES_TO_COMPARE", 0)
    file = data_file(exported, 1)
    edit_table(file, action=pq.read_table(data_file(exported, 2))["action"].to_pylist())
    size = file.stat().st_size
    name = str(file.relative_to(exported))
    edit_json(exported / "provenance.json", lambda provenance: provenance["shards"][name].update(bytes=size))
    with pytest.raises(DataError, match="written for other episodes"):
        episodes_of(exported)


def test_info_json_comes_before_the_stored_meaning(exported):
    meaning = {"fps": 5, "robot": "old", "names": {"steps/action": list("abc")}, "roles": {"id": "success"}}
    edit_json(exported / "provenance.json", lambda provenance: provenance.update(meaning=meaning))
    edit_json(exported / "meta/info.json", lambda info: info.update(fps=7, robot_type="new"))
    edit_json(exported / "meta/info.json", lambda info: info["features"]["action"].update(names=list("xyz")))
    schema = open_source(exported).schema
    assert (schema.fps, schema.robot, schema.leaf("action").names) == (7, "new", ("x", "y", "z"))
    assert schema.leaf("id").role == "success"


def test_the_hub_is_read_at_the_tag_that_lerobot_reads(exported, monkeypatch, tmp_path):
    def files():
        return {str(f.relative_to(exported)): f.read_bytes() for f in exported.rglob("*") if f.is_file()}

    with open_hub(monkeypatch, tmp_path / "home") as hub:
        tagged = files()
        delete_first_episode(exported)
        hub.revisions["main"] = files()
        assert len(episodes_of(hub.url)) == 2
        hub.revisions["v2.1"] = tagged
        assert (len(episodes_of(hub.url)), len(episodes_of(f"{hub.url}@main"))) == (3, 2)
        assert "Reading the tag v2.1" in open_source(hub.url).notes[0]

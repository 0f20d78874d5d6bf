import csv
import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod import open_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.reports.scan.findings import Finding, parse_findings, spell_findings
from tests.reports.scan.planted import EXPECTED, FEATURES, MARKUP, SIZE, sound_episode, write_planted
from tests.support import F, folder_bytes, ids, photo, read_records, shard_paths, write_dataset


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return write_planted(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def scan(tmp_path, capsys):
    """Returns the rows, as Python's own reader finds them, and what was printed."""

    def run(folder, *flags):
        out = tmp_path / "episodes.csv"
        assert main(["scan", str(folder), f"--out={out}", "--n_workers=1", *flags]) == 0
        with out.open(encoding="utf-8-sig", newline="") as file:
            rows = {(row["split"], int(row["episode"])): row for row in csv.DictReader(file)}
        return rows, "".join(capsys.readouterr())

    return run


def flagged(rows):
    return {place: row["findings"] for place, row in rows.items() if row["findings"]}


def write_steps(folder, features, episodes):
    """Each episode is a dict of columns."""
    rows = [[dict(zip(e, values, strict=True)) for values in zip(*e.values(), strict=True)] for e in episodes]
    return write_dataset(folder, {"steps": F.Dataset(features)}, {"train": [{"steps": r} for r in rows]})


def vector(width):
    return F.Tensor(shape=(width,), dtype=np.float32)


@pytest.mark.parametrize("flags", [[], ["--deep"]])
def test_each_planted_fault_is_found_and_nothing_else(planted, scan, flags):
    rows, printed = scan(planted, *flags)
    found = flagged(rows)
    assert {place: text[: len(EXPECTED.get(place, text))] for place, text in found.items()} == EXPECTED
    assert all(len(parse_findings(text)) == 1 for text in found.values())
    assert "  duplicate: 2 episodes\n    train episode 12: it equals train episode 0\n" in printed
    assert "Findings in 16 episodes" in printed
    assert "\x1b" not in printed


def test_the_rows_hold_each_episodes_facts(planted, scan):
    rows, _ = scan(planted)
    assert list(rows) == [("train", n) for n in range(20)] + [("val", 0), ("val", 1)]
    assert rows["val", 0] == {
        "split": "val",
        "episode": "0",
        "steps": "16",
        "instruction": "open the drawer",
        "success": "False",
        "bytes": str(shard_paths(planted, "val")[0].stat().st_size),
        "idle_share": "0.0",
        "findings": "",
        "id": open_dataset(planted)["val"][0].id,
        "origin": "robot-val.tfrecord-00000-of-00002#0",
    }
    assert rows["train", 17]["idle_share"] == "0.5"  # Steps 11 to 21 of 22; on step 10 the gripper closes.
    assert rows["train", 18]["instruction"] == f"'{MARKUP}"
    assert rows["train", 19]["steps"] == ""


def test_every_format_and_number_of_workers_gives_the_same_rows(planted, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    for name, workers in (("a.jsonl", 1), ("b.parquet", 2)):
        assert main(["scan", str(planted), f"--out={tmp_path / name}", f"--n_workers={workers}"]) == 0
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert rows == parquet.read_table(tmp_path / "b.parquet").to_pylist()
    assert rows[18]["instruction"] == MARKUP


def test_the_table_cut_down_to_its_findings_drops_them(planted, scan, tmp_path, modify):
    scan(planted)
    lines = (tmp_path / "episodes.csv").read_text().splitlines(keepends=True)
    (tmp_path / "drop.csv").write_text("".join(line for line in lines if next(csv.reader([line]))[7]))
    cleaned = modify(
        planted, f'select_episodes(file="{tmp_path / "drop.csv"}", invert=True)', on_error="skip"
    )
    assert (ids(cleaned), ids(cleaned, "val")) == ([0, 15, 16, 17, 18], [20])
    assert not flagged(scan(cleaned)[0])


def test_what_is_true_of_the_dataset_is_said_once(tmp_path, scan):
    episodes = [sound_episode(number, 4) for number in range(12)]
    for number, episode in enumerate(episodes):
        for step in episode["steps"]:
            step["is_last"], step["language_instruction"] = False, ""
            step["observation"]["wrist"] *= number >= 6
            for key in ("image", "depth"):
                step["observation"][key] = np.nan_to_num(step["observation"][key]) * (number != 0)
    folder = write_dataset(tmp_path, FEATURES, {"train": episodes})
    rows, printed = scan(folder)
    assert "blank_camera in observation/wrist, in 6 of 12 episodes" in printed
    assert "bad_flags in is_last, in all 12 episodes" in printed
    assert "no_instruction in language_instruction, in all 12 episodes" in printed
    # The one episode that has no picture at all still stands out.
    assert {place: text.count("blank_camera") for place, text in flagged(rows).items()} == {("train", 0): 3}
    assert len(flagged(scan(folder, "--all_findings")[0])) == 12


def test_only_a_deep_scan_decodes_every_frame(tmp_path, scan):
    def jpeg(pixels):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "jpeg", quality=100, subsampling=0)
        return file.getvalue()

    cut, noisy, lasting = map(sound_episode, range(3))
    cut["steps"][9]["observation"]["image"] = io.BytesIO(jpeg(photo(*SIZE))[:-200])
    for t, step in enumerate(noisy["steps"]):  # As a frozen camera is after a pass through a video codec.
        step["observation"]["wrist"] = photo(*SIZE, max(t - 9, 0)) & 0xFE | t % 2
        lasting["steps"][t]["observation"]["wrist"] = photo(*SIZE, min(t, 5)) & 0xFE | t % 2
    folder = write_dataset(tmp_path, FEATURES, {"train": [cut, noisy, lasting]})
    assert flagged(scan(folder)[0]) == {
        ("train", 2): "frozen_camera in observation/wrist at step 5: the same frame for 11 steps while the "
        "robot moves"
    }
    first, second, _ = flagged(scan(folder, "--deep")[0]).values()
    assert first.startswith("damaged: step 9, key steps/observation/image: the JPEG image is corrupt")
    assert second.startswith("frozen_camera in observation/wrist at step 0")


def test_absolute_actions_are_idle_while_they_and_the_state_stay(tmp_path, scan):
    ramp = np.linspace(1, 2, 20, dtype=np.float32)[:, None].repeat(3, axis=1)
    held = np.minimum(ramp, ramp[1])
    steady = np.full((20, 3), 0.05, np.float32)
    steady[-1] = 0
    episodes = [
        {"action": a, "observation": [{"state": s} for s in b]}
        for a, b in ((held, held), (ramp, ramp), (steady, ramp))
    ]
    rows, _ = scan(
        write_steps(tmp_path, {"action": vector(3), "observation": {"state": vector(3)}}, episodes)
    )
    assert [row["idle_share"] for row in rows.values()] == ["0.9", "0.0", "0.0"]
    assert list(flagged(rows)) == [("train", 0)]


def test_ordinary_variety_raises_no_alarm(tmp_path, scan):
    """Long-tailed lengths and actions, a gripper that few episodes use, and a dimension that none does."""
    random, episodes = np.random.default_rng(0), []
    for number in range(150):
        steps = int(random.lognormal(3, 0.5)) + 2
        actions = random.standard_t(5, (steps, 3)) * 0.02 * random.uniform(0.5, 1.5)
        gripper = (np.arange(steps) > 1) * (number % 50 == 0)
        rows = np.column_stack([actions, np.zeros(steps), gripper]).astype(np.float32)
        episodes.append({"action": [{"world_vector": row[:4], "gripper": row[4:]} for row in rows]})
    episodes[77]["action"][1]["gripper"][0] = 255
    folder = write_steps(tmp_path, {"action": {"world_vector": vector(4), "gripper": vector(1)}}, episodes)
    assert flagged(scan(folder)[0]) == {
        ("train", 77): "action_outlier in action/gripper at step 1: it is 255, where 0 to 0 is usual"
    }


def test_keys_with_other_names_can_be_chosen(tmp_path, scan):
    coded = np.zeros(512, np.int32)
    coded[:4] = list("aß!".encode())
    features = {"cmd": vector(2), "goal": F.Text(), "instruction": F.Tensor(shape=(512,), dtype=np.int32)}
    columns = {"cmd": np.zeros((3, 2), np.float32), "goal": ["", "push", "push"], "instruction": [coded] * 3}
    folder = write_steps(tmp_path, features, [columns])
    rows, printed = scan(folder)
    assert "actions are not checked" in printed
    assert (rows["train", 0]["instruction"], rows["train", 0]["idle_share"]) == ("aß!", "")
    row = scan(folder, "--action=cmd", "--instruction_key=goal")[0]["train", 0]
    assert (row["instruction"], row["findings"]) == ("push", "idle in cmd at step 0: it never changes")


def test_a_missing_shard_is_left_out_with_a_warning(robot_copy, scan):
    shard_paths(robot_copy)[1].unlink()
    rows, printed = scan(robot_copy, "--splits=train")
    assert [index for _, index in rows] == [0, 1, 2, 3, 8, 9, 10, 11]
    assert "leaving out 1 missing shard with 4 episodes" in printed


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--out=episodes.xlsx", "must end in .csv, .jsonl or .parquet"),
        ("--out={folder}/episodes.csv", "inside the dataset"),
        ("--action=actoin", "Did you mean action?"),
        ("--proprio=image", "does not hold a fixed number of numbers"),
        ("--instruction_key=action", "not one text"),
    ],
)
def test_bad_flags_are_refused_before_the_work(planted, capsys, flag, message):
    before = folder_bytes(planted)
    assert main(["scan", str(planted), "--n_workers=1", flag.format(folder=planted)]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error and folder_bytes(planted) == before


def test_findings_are_read_back_as_they_were_written():
    findings = [
        Finding("damaged", "key a in b at step 3: it is cut; download it again\nor not"),
        Finding("idle", "it never changes", "action/a b", 0),
        Finding("no_instruction", "it is blank", "text"),
    ]
    assert parse_findings(spell_findings(findings)) == findings


def test_the_bridge_sample(shared_data, scan):
    folder = shared_data / "rlds" / "bridge_dataset" / "1.0.0"
    rows, printed = scan(folder)
    assert "blank_camera in observation/image_3, in all 50 episodes" in printed
    # Its two splits hold the same episodes, in another order.
    train, val = read_records(folder), read_records(folder, "val")
    assert Counter(train) == Counter(val)
    assert flagged(rows) == {
        ("val", index): f"duplicate: it equals train episode {train.index(record)}"
        for index, record in enumerate(val)
    }

import csv
import io
import json
import shlex
import shutil
import struct

import numpy as np
import psutil
import pytest
from PIL import Image

from rlds_dataset_mod.cli.main import main
from tests.reports.scan.planted import EXPECTED
from tests.storage.buckets import open_bucket
from tests.support import F, ids, read_examples, write_dataset
from tests.viewer.serving import serving, serving_in_a_process


def frames(viewer, episode, camera, start, stop):
    """Pictures as bytes, and errors as text."""
    query = f"{episode}&camera={camera['number']}&start={start}&stop={stop}"
    reply, pieces = io.BytesIO(viewer.request(f"/api/frames?{query}").content), []
    while head := reply.read(5):
        failed, length = struct.unpack(">?I", head)
        pieces.append(reply.read(length).decode() if failed else reply.read(length))
    return pieces


def cameras(description):
    return {camera["key"].rpartition("/")[2]: camera for camera in description["cameras"]}


def stored_frames(folder, index, name):
    return read_examples(folder, "val")[index][f"steps/observation/{name}"].bytes_list.value


def test_colour_is_served_as_stored_and_depth_in_colour(viewer, planted):
    episode = "split=val&episode=1"
    found = cameras(viewer.json(f"/api/episode?{episode}"))
    for name in ("image", "wrist"):
        assert frames(viewer, episode, found[name], 2, 9) == stored_frames(planted, 1, name)[2:9]
    depth = np.asarray(Image.open(io.BytesIO(frames(viewer, episode, found["depth"], 0, 1)[0])), int)
    assert depth.shape == (24, 32, 3) and np.ptp(depth, axis=2).mean() > 50


def test_after_the_mods_it_shows_the_bytes_that_modify_writes(planted, modify):
    mods = "trim_steps(first=3), resize_and_jpeg_encode(size=16), filter_success"
    written = modify(planted, mods, splits="val")
    with serving(planted, f"--mods={mods}") as viewer:
        after = viewer.json("/api/episode?split=val&episode=1")["after"]
        assert after["source_steps"] == list(range(3, 16))
        for name in ("image", "wrist"):
            shown = frames(viewer, "split=val&episode=1", cameras(after)[name], 0, 13)
            assert shown == stored_frames(written, 0, name)[:]
        assert viewer.json("/api/episode?split=val&episode=0")["after"] == {
            "note": "The mods drop this episode."
        }


def test_a_damaged_frame_spoils_only_itself(tmp_path):
    file = io.BytesIO()
    Image.fromarray(np.arange(64, dtype=np.uint16).reshape(8, 8) + 500).save(file, "png")
    steps = [{"depth": io.BytesIO(content)} for content in (file.getvalue()[:45], file.getvalue())]
    features = {"steps": F.Dataset({"depth": F.Image(shape=(8, 8, 1), dtype=np.uint16)})}
    with serving(write_dataset(tmp_path, features, {"train": [{"steps": steps}]})) as viewer:
        (camera,) = viewer.json("/api/episode?split=train&episode=0")["cameras"]
        damaged, sound = frames(viewer, "split=train&episode=0", camera, 0, 2)
    assert damaged.startswith("step 0, key steps/depth") and Image.open(io.BytesIO(sound)).size == (8, 8)


def test_it_needs_no_tensorflow(viewer):
    viewer.finished_scan()
    loaded = " ".join(part.path for part in psutil.Process(viewer.pid).memory_maps())
    assert "/numpy/" in loaded and "/tensorflow/" not in loaded


def test_a_mod_that_compares_episodes_is_decided_first(planted):
    with serving(planted, "--mods=limit_episodes(1)", "--splits=val") as viewer:
        afters = [viewer.json(f"/api/episode?split=val&episode={index}")["after"] for index in (0, 1)]
        assert viewer.request("/api/episode?split=train&episode=0").status == 404
    assert sorted(after["note"] for after in afters) == ["", "The mods drop this episode."]


def test_it_listens_on_loopback_only(viewer):
    addresses = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [address.ip for address in addresses if address.port == viewer.port] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("127.0.0.1", 200),
        ("robots.example", 403),
        ("localhost.robots.example:8765", 403),
        ("", 403),
    ],
)
def test_only_local_host_names_are_answered(viewer, host, status):
    for path in ("/", "/api/dataset"):
        response = viewer.request(path, Host=host)
        assert response.status == status
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/../app.py", 404),
        ("/..%2Fapp.py", 404),
        ("/api/episode?split=<b>&episode=0", 404),
        ("/api/episode?split=train&episode=20", 404),
        ("/api/episode?split=train&episode=-1", 400),
        ("/api/frames?split=train&episode=0&camera=9&start=0&stop=1", 404),
        ("/api/frames?split=train&episode=0&camera=0&start=16&stop=17", 404),
    ],
)
def test_what_does_not_exist_is_refused_in_plain_text(viewer, path, status):
    response = viewer.request(path)
    assert (response.status, response.headers.get_content_type()) == (status, "text/plain")


@pytest.mark.parametrize(
    ("body", "status"),
    [("[1]", 400), ("{", 400), ('[["val", 2]]', 404), (" " * 20_000, 413)],
    ids=range(4),
)
def test_a_wrong_drop_list_is_refused(viewer, body, status):
    assert viewer.request("/api/drop-list", "POST", body).status == status


def apply_drop_list(viewer, ticked):
    """In the current folder. Returns what the page says that it leaves out."""
    viewer.finished_scan()
    answer = json.loads(viewer.request("/api/drop-list", "POST", json.dumps(ticked)).content)
    with open(answer["name"], "w", encoding="utf-8", newline="") as file:
        file.write(answer["content"])
    assert main(shlex.split(answer["command"].replace("\\\n", ""))[1:]) == 0
    return answer["left_out"]


def test_of_two_copies_only_the_ticked_one_is_dropped(planted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--output_name=twice", "--target_dir=cleaned", "--splits=val", "--n_workers=1"]
    assert main(["merge", str(planted), str(planted), *flags]) == 0
    with serving("cleaned/twice") as viewer:
        assert apply_drop_list(viewer, [["val", 2]]) == ["1 ticked episode"]
    assert ids(tmp_path / "cleaned_2" / "twice" / "1.0.0", "val") == [20, 21, 21]


def test_a_table_of_only_the_later_copies_stays_on_them(planted, tmp_path):
    flags = ["--output_name=twice", f"--target_dir={tmp_path}", "--splits=val", "--n_workers=1"]
    assert main(["merge", str(planted), str(planted), *flags]) == 0
    table = tmp_path / "later.csv"
    assert main(["scan", str(tmp_path / "twice"), "--splits=val[2:]", f"--out={table}", "--n_workers=1"]) == 0
    with serving(tmp_path / "twice", f"--scan={table}") as viewer:
        assert [row[:2] for row in viewer.finished_scan()["rows"]] == [["val", 2], ["val", 3]]


@pytest.mark.parametrize("words", [["data/robot:1.0.0"], ["robot"], ["./data/robot", "--data_dir=other"]])
def test_the_command_finds_the_same_dataset_from_another_folder(planted, tmp_path, monkeypatch, words):
    shutil.copytree(planted, tmp_path / "data" / "robot" / "1.0.0")
    (tmp_path / "downloads").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", "data")
    with serving(*words, "--splits=val") as viewer:
        monkeypatch.chdir("downloads")
        apply_drop_list(viewer, [["val", 0]])
    assert ids(tmp_path / "downloads" / "cleaned" / "robot" / "1.0.0", "val") == [21]


def test_an_episode_with_a_corrupt_frame_is_left_out_as_the_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = io.BytesIO()
    Image.fromarray(np.arange(192, dtype=np.uint8).reshape(8, 8, 3)).save(file, "png")
    files = (file.getvalue(), file.getvalue()[:45])
    episodes = [{"id": n, "steps": [{"image": io.BytesIO(content)}]} for n, content in enumerate(files)]
    features = {"id": np.int64, "steps": F.Dataset({"image": F.Image(shape=(8, 8, 3))})}
    with serving(write_dataset(tmp_path, features, {"train": episodes})) as viewer:
        assert apply_drop_list(viewer, [])[1] == "1 damaged episode that you did not tick: train 1"
    assert ids(tmp_path / "cleaned" / "robot" / "1.0.0") == [0]


def test_recordings_become_rlds_with_the_flags_that_read_them(tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day").mkdir()
    for number in range(3):
        with h5py.File(tmp_path / "day" / f"episode_{number}.hdf5", "w") as file:
            file["action"] = file["observations/qpos"] = np.full((2, 1), number, np.float32)
    instruction = "don't `stop`; go\n$HOME"
    with serving("day", f"--instruction={instruction}") as viewer:
        apply_drop_list(viewer, [["train", 1]])
    written = read_examples(tmp_path / "cleaned" / "day" / "1.0.0")
    assert [episode["steps/action"].float_list.value[0] for episode in written] == [0, 2]
    assert written[0]["steps/language_instruction"].bytes_list.value[0] == instruction.encode()


def test_a_port_in_use_is_named(viewer, planted, capsys):
    assert main(["view", str(planted), f"--port={viewer.port}"]) == 1
    assert f"Cannot listen on port {viewer.port}" in capsys.readouterr().err


@pytest.fixture(scope="module")
def table(planted, tmp_path_factory):
    file = tmp_path_factory.mktemp("scan") / "episodes.csv"
    assert main(["scan", str(planted), f"--out={file}", "--n_workers=1", "--quiet"]) == 0
    return file


def test_a_saved_scan_shows_what_a_new_one_does(viewer, planted, table):
    live = viewer.finished_scan()
    with serving(planted, f"--scan={table}") as reusing:
        saved = reusing.finished_scan()
    assert {(split, index) for split, index, _ in live["summary"]["findings"]} == set(EXPECTED)
    assert sorted(saved["summary"]["findings"]) == sorted(live["summary"]["findings"])
    assert saved["summary"]["actions"] == live["summary"]["actions"] != []
    for row in live["rows"] + saved["rows"]:
        row[3] = row[3] or ""  # A table cannot tell a blank instruction from one that was not read.
    assert sorted(saved["rows"]) == sorted(live["rows"]) and not saved["warnings"]


def rows_of(table):
    return list(csv.reader(io.StringIO(table.read_text(encoding="utf-8-sig"))))


def test_a_table_from_a_spreadsheet_is_read(planted, table, tmp_path):
    head, _, row, *_ = rows_of(table)
    with (tmp_path / "edited.csv").open("w", encoding="utf-16", newline="") as file:
        edited = [*row[:3], "by hand", "FALSE", "", "0,25", row[7], row[8].upper(), row[9]]
        csv.writer(file, delimiter=";").writerows([head, edited])
    with serving(planted, f"--scan={tmp_path / 'edited.csv'}") as viewer:
        assert viewer.finished_scan()["rows"] == [["train", 1, 16, "by hand", False, None, 0.25]]


@pytest.fixture(scope="module")
def shuffled(planted, tmp_path_factory):
    """Without the damaged episode, and without episode 15, which val episode 1 repeats."""
    target = tmp_path_factory.mktemp("shuffled")
    mods = '--mods=select_episodes([15], split="train", invert=True)'
    flags = [f"--target_dir={target}", mods, "--shuffle", "--on_error=skip", "--n_workers=1"]
    assert main(["modify", str(planted), *flags]) == 0
    return target / "robot" / "1.0.0"


def findings_by_recording(news, folder):
    numbers = {split: ids(folder, split) for split in ("train", "val")}
    return {numbers[split][index]: found for split, index, found in news["summary"]["findings"]}


def test_findings_follow_ids_into_a_rewritten_dataset(table, shuffled):
    with serving(shuffled, f"--scan={table}") as viewer:
        news = viewer.finished_scan()
    found = findings_by_recording(news, shuffled)
    assert {number: findings[0][0] for number, findings in found.items()} == {
        number: text.split()[0].rstrip(":")
        for (split, number), text in EXPECTED.items()
        if split == "train" and number < 15
    }
    assert found[12][0][1] == f"it equals train episode {ids(shuffled).index(0)}"
    assert news["warnings"] == ["the dataset does not hold the episodes of 1 row of the table."]


def test_a_table_without_ids_opens_only_while_it_fits(planted, table, shuffled, tmp_path):
    with (tmp_path / "old.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row[:8] for row in rows_of(table)[:11])
    with serving(planted, f"--scan={tmp_path / 'old.csv'}") as viewer:
        news = viewer.finished_scan()
    assert [index for _, index, _ in news["summary"]["findings"]] == list(range(1, 10))
    assert "its rows go by position" in news["warnings"][0]
    with serving(shuffled, f"--scan={tmp_path / 'old.csv'}") as viewer:
        news = viewer.finished_scan()
    assert "does not fit the dataset, which is scanned again" in news["warnings"][0]
    assert news["count"] == 20 and findings_by_recording(news, shuffled)[1][0][0] == "not_finite"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episode": 20, "id": ""}, "entry 1 names train episode 20, which"),
        ({"steps": "many"}, "entry 1 is not as a scan writes it"),
        ({"findings": "looks odd"}, "'looks odd' is not a finding"),
        (None, "is not the table of a scan"),
    ],
)
def test_a_wrong_table_is_refused(planted, table, tmp_path, capsys, change, message):
    row = next(csv.DictReader(io.StringIO(table.read_text(encoding="utf-8-sig"))))
    (tmp_path / "wrong.jsonl").write_text(json.dumps(row | change if change else {"split": "train"}))
    assert main(["view", str(planted), f"--scan={tmp_path / 'wrong.jsonl'}", "--port=0"]) == 1
    assert message in capsys.readouterr().err


PLUGIN = """
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, TfdsModFunction

class Invert(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        def invert(step):
            step["observation"]["image"] = 255 - step["observation"]["image"]
            return step

        return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(invert)})

TFDS_MOD_FUNCTIONS["invert"] = Invert
"""


def test_a_tensorflow_mod_from_a_plugin_plays_as_modify_writes_it(planted, tmp_path):
    plugin = tmp_path / "inverting.py"
    plugin.write_text(PLUGIN)
    written = tmp_path / "written"
    flags = [f"--plugin={plugin}", "--mods=invert"]
    flags.append("--splits=val")
    assert main(["modify", str(planted), *flags, f"--target_dir={written}", "--n_workers=1"]) == 0
    with serving(planted, *flags) as viewer:
        for index in (1, 0):
            episode = f"split=val&episode={index}"
            after = viewer.json(f"/api/episode?{episode}")["after"]
            shown = frames(viewer, episode, cameras(after)["image"], 0, after["steps"])
            assert shown == stored_frames(written / "robot" / "1.0.0", index, "image")[:]
            assert shown[0] != stored_frames(planted, index, "image")[0]


def test_a_dataset_in_a_bucket_is_scanned_and_played(planted, viewer, monkeypatch):
    with open_bucket("s3", monkeypatch) as bucket:
        bucket.upload(planted, "robot/1.0.0")
        before = bucket.keys()
        with serving_in_a_process(f"{bucket.url}/robot/1.0.0") as remote:
            episode = "split=val&episode=1"
            camera = cameras(remote.json(f"/api/episode?{episode}"))["image"]
            assert frames(remote, episode, camera, 2, 9) == stored_frames(planted, 1, "image")[2:9]
            found = remote.finished_scan()
        assert bucket.keys() == before
    assert not found["error"]
    assert found["summary"]["findings"] == viewer.finished_scan()["summary"]["findings"]

"""One short use of each library, without TensorFlow. scripts/test.sh also runs it on the lowest versions."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod import open_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.images.plain_png import plain_png_pixels
from rlds_dataset_mod.records import tfrecord_loader
from rlds_dataset_mod.storage import locate, stores
from rlds_dataset_mod.training.colour import Colour, adjust_colour
from tests.storage.hub_server import open_hub


def run(command, *words):
    assert main([command, *map(str, words)]) == 0


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run("demo", f"--data_dir={folder}")
    return next((folder / "demo").iterdir())


@pytest.fixture(scope="module")
def small(demo, tmp_path_factory):
    """Two episodes of the demo, resized by two workers and relabelled from a UTF-16 table."""
    folder = tmp_path_factory.mktemp("small")
    old = open_dataset(demo)["train"][0]["language_instruction"][0].decode()
    (folder / "labels.csv").write_text(f"instruction,new_instruction\n{old},café\n", encoding="utf-16")
    mods = f"--mods=resize_and_jpeg_encode(size=64),relabel_language('{folder}/labels.csv')"
    flags = [f"--target_dir={folder}", "--max_episodes=2", "--splits=train", "--n_workers=2"]
    run("modify", f"--dataset={demo}", mods, *flags)
    return folder / "demo" / demo.name


def first_episode(folder):
    return open_dataset(folder)["train"][0]


def difference(first, second):
    return np.abs(np.asarray(first, float) - second).mean()


def test_modify_agrees_with_pillow(demo, small):
    run("verify", small)
    record = next(tfrecord_loader(sorted(small.glob("*tfrecord*"))[0]))
    stored = Image.open(io.BytesIO(record["steps/observation/image"][0]))
    expected = Image.fromarray(first_episode(demo)["image"][0]).resize((64, 64), Image.Resampling.LANCZOS)
    assert difference(stored, np.asarray(expected)) < 5
    assert record["steps/language_instruction"][0].decode() == "café"


def test_the_png_decoder_for_threads_agrees_with_pillow():
    pixels, file = np.random.default_rng(0).integers(256, size=(150, 201, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    np.testing.assert_equal(plain_png_pixels(file.getvalue(), pixels.shape, 8), pixels)


def test_a_third_of_a_turn_of_hue_moves_each_channel_to_the_next():
    pixels = np.random.default_rng(0).integers(256, size=(9, 31, 3), dtype=np.uint8)
    np.testing.assert_equal(adjust_colour(pixels, Colour(hue=1 / 3)), np.roll(pixels, 1, axis=2))


def test_tfds_opens_the_result(small):
    code = (
        "import sys, tensorflow_datasets as tfds; "
        "print(tfds.builder_from_directory(sys.argv[1]).info.splits['train'].num_examples)"
    )
    result = subprocess.run([sys.executable, "-c", code, small], capture_output=True, text=True)
    assert result.stdout.split() == ["2"], result.stderr


def test_lerobot_and_back(small, tmp_path):
    pytest.importorskip("pyarrow")
    run("convert", small, f"--target_dir={tmp_path}", "--to=lerobot", "--fps=10", "--n_workers=1")
    found, expected = first_episode(tmp_path / "demo"), first_episode(small)
    np.testing.assert_equal(found["action"], expected["action"])
    assert difference(found["image"], expected["image"]) < 8


def test_hdf5(tmp_path):
    actions = np.arange(6, dtype=np.float32).reshape(2, 3)
    with pytest.importorskip("h5py").File(tmp_path / "arm.hdf5", "w") as file:
        file["data/demo_0/actions"] = file["data/demo_0/obs/joints"] = actions
    np.testing.assert_equal(first_episode(tmp_path / "arm.hdf5")["action"], actions)


def test_pack_and_lmdb(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.json").write_text(json.dumps({"size": 3}))
    packed = tmp_path / "packed.tfrecord"
    fields = [f"--files=file={tmp_path}/in", f"--json=size={tmp_path}/in"]
    run("pack", "folders", *fields, f"--out={packed}", "--compression=zlib", "--n_workers=1")
    run("index", packed)
    assert next(tfrecord_loader(packed, tmp_path / "packed.tfindex"))["size"] == [3]
    run("to-lmdb", packed, "--key=file/encoded", f"--out={tmp_path}/db")
    with lmdb.open(f"{tmp_path}/db", readonly=True, lock=False) as database, database.begin() as reader:
        assert reader.get(b"0") == b'{"size": 3}'


def test_hub(small, tmp_path, monkeypatch):
    with open_hub(monkeypatch, tmp_path) as hub:
        hub.upload(small, "demo/1.0.0")
        hub.faults["api"].append((429, {}))
        hub.faults["cdn"] += [(429, {}), "cut"]
        np.testing.assert_equal(first_episode(f"{hub.url}/demo")["action"], first_episode(small)["action"])
        assert all(entry.stamp for entry in locate(f"{hub.url}/demo/1.0.0").listing().values())


@pytest.mark.parametrize(("url", "package"), [("gs://bucket", "gcsfs"), ("s3://bucket", "s3fs")])
def test_bucket_clients_take_our_options(url, package, monkeypatch):
    pytest.importorskip(package)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1")  # No request is made.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setattr(stores, "_stores", {})
    assert type(stores.connect(url).fs).__module__.startswith(package)

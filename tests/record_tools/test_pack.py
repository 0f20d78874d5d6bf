import gzip
import os
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod.record_tools import packer, staging
from tests.record_tools.folders import FRAMES, put, put_frames, put_image, rlds_mod, run_script
from tests.records import oracle
from tests.support import folder_bytes, photo


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack_pairs(*flags):
    return rlds_mod("pack", "segmentation", "--img_folder=img", "--gt_folder=gt", "--out=out", *flags)


def put_all(folder, names):
    for name in names.split():
        put(folder / name)


def test_cityscapes_with_the_scripts_defaults(tmp_path):
    names = [f"{city}/{city}_{number:06}_000019" for city in ("aachen", "ulm") for number in range(4)]
    images, labels = (tmp_path / "data/Cityscapes" / part / "training" for part in ("images", "annotations"))
    for name in names:
        put(images / f"{name}_leftImg8bit.png")
        for ending in ("labelIds.png", "color.png", "instanceIds.png", "polygons.json"):
            put(labels / f"{name}_gtFine_{ending}")
    put_all(images, ".DS_Store ulm/._a.png Thumbs.db .ipynb_checkpoints/a.png")
    result = run_script("create_tfrecord.py", cwd=tmp_path)
    assert result.returncode == 0 and "Wrote 8 records" in result.stdout and "Warning" not in result.stderr
    assert sorted(os.listdir()) == [*(f"Cityscapes_train{index}.tfrecord" for index in range(5)), "data"]
    for index in range(5):
        assert oracle.read_examples(f"Cityscapes_train{index}.tfrecord") == [
            {
                "image/encoded": f"{os.path.basename(name)}_leftImg8bit.png".encode(),
                "gt/encoded": f"{os.path.basename(name)}_gtFine_labelIds.png".encode(),
                "image/format": b"png",
                "gt/format": b"png",
            }
            for name in names[index::5]
        ]


def test_pairs_by_name_whatever_the_order_extension_or_depth(tmp_path, capsys):
    put_all(tmp_path / "img", "x/a.JPG x/a.1.jpg y/e\u0301.jpg README.txt")
    put_all(tmp_path / "gt", "a.png a.1.png \u00e9.png")
    assert pack_pairs("--num_splits=10", "--mode=val") == 0
    assert "README.txt" in capsys.readouterr().err
    files = [oracle.read_examples(f"out/Cityscapes_val{index:02}.tfrecord") for index in range(10)]
    assert list(map(len, files)) == [1] * 3 + [0] * 7
    assert files[0][0]["image/format"] == b"JPG"
    assert [file[0]["gt/encoded"] for file in files[:2]] == [b"a.png", b"a.1.png"]


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("a.png b.png", "a.png c.png", ["unpaired", "img/b.png", "gt/c.png"]),
        ("a.png a.jpg", "a.png", ["ambiguous", "img/a.jpg", "img/a.png"]),
        ("x/a.png y/a.png", "a.png", ["img/x/a.png", "img/y/a.png"]),
        (".DS_Store", "a.png", ["img holds no files"]),
        ("a.png", "", ["gt: No such file"]),
    ],
)
def test_folders_that_do_not_match(tmp_path, capsys, images, labels, expected):
    put_all(tmp_path / "img", images)
    put_all(tmp_path / "gt", labels)
    assert pack_pairs() == 1
    message = capsys.readouterr().err
    assert all(part in message for part in expected) and not os.path.exists("out")


def test_existing_output_survives_refusals_and_failures(tmp_path, capsys, monkeypatch):
    put_all(tmp_path, "img/a.png img/b.png gt/a.png gt/b.png")
    assert pack_pairs() == 0
    before = folder_bytes("out")
    assert pack_pairs() == 1 and "--overwrite" in capsys.readouterr().err
    put(tmp_path / "gt/b.png", b"")
    assert pack_pairs("--overwrite") == 1 and "gt/b.png is empty" in capsys.readouterr().err
    put(tmp_path / "gt/b.png", b"new")

    def interrupt_at_third_file(source, target):
        os.replace(source, target)
        if "/new/" in str(source) and str(target).endswith("out/Cityscapes_train2.tfrecord"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", interrupt_at_third_file)
        assert pack_pairs("--overwrite") == 130
    assert folder_bytes("out") == before and sorted(os.listdir("out")) == list(before)
    assert pack_pairs("--overwrite", "--num_splits=4") == 0
    assert "also holds Cityscapes_train4.tfrecord" in capsys.readouterr().err
    assert oracle.read_examples("out/Cityscapes_train1.tfrecord")[0]["gt/encoded"] == b"new"


def test_a_running_pack_is_respected_and_a_killed_one_is_cleared(tmp_path, capsys):
    put_all(tmp_path, "img/a.png gt/a.png")
    with (
        pytest.raises(InterruptedError),
        staging.staged([tmp_path / "out/Cityscapes_train0.tfrecord"], False),
    ):
        assert pack_pairs() == 1 and "Another run" in capsys.readouterr().err
        raise InterruptedError
    put(tmp_path / "out/.Cityscapes_train0.tfrecord.incomplete/new/Cityscapes_train0.tfrecord")
    assert pack_pairs() == 0 and len(os.listdir("out")) == 5


@pytest.mark.parametrize("color", [True, False])
def test_three_frames_match_opencv(tmp_path, color):
    split = put_frames(tmp_path / "train", 3)
    put_image(split / "frameA/001.png", photo(12, 16, channels=4))
    put_image(split / "frameB/001.png", photo(12, 16, channels=1))
    put_image(split / "frameC/001.png", photo(12, 16).astype(np.uint16) * 256 + 99)
    Image.fromarray(photo(12, 16)).quantize(9).save(split / "amplified/001.png")
    put(split / "meta/001.json", '{"amplification_factor": "0.5", "by": "é"}\r\n'.encode("utf-16"))
    flags = ["--data_dir", tmp_path, "--out", tmp_path / "out", *["--color"] * color]
    assert run_script("convert_3frames_data_to_tfrecords.py", *flags).returncode == 0
    examples = oracle.read_examples("out/train.tfrecords", "ZLIB")
    assert [e.pop("amplification_factor") for e in examples] == [("float32", f"[{n / 2}]") for n in range(3)]
    for number, example in enumerate(examples):
        assert example.keys() == set(FRAMES)
        for name, stored in example.items():
            pixels = cv2.imread(str(split / name / f"{number:03}.png"), int(color))
            expected = (pixels[..., ::-1] if color else pixels).flatten().astype(int)
            assert np.abs(np.frombuffer(stored, np.uint8) - expected).max() <= (not color)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("frameB/002.png", None, "has no '002' in"),
        ("frameC/002.png", b"\x89PNG\r\n\x1a\n", "corrupt"),
        ("frameC/000.png", np.zeros((16, 12), np.uint8), "is 12x16, but"),
        ("frameA/002.png", np.zeros((5, 5), np.uint8), "is 5x5, but"),
        ("meta/002.json", b"{", "not valid JSON"),
        ("meta/002.json", b"[1]", "JSON object"),
        ("meta/002.json", b'{"factor": 1}', "its keys are: factor"),
        *(
            ("meta/002.json", b'{"amplification_factor": %s}' % value, "not a finite number")
            for value in (b"null", b"true", b"NaN", b"1e99", b'"1,5"', b"[]", b"{}")
        ),
    ],
)
def test_a_bad_frame_or_factor_is_named(tmp_path, capsys, name, content, cause):
    path = put_frames(tmp_path / "val", 3) / name
    path.unlink()
    if content is not None:
        (put if isinstance(content, bytes) else put_image)(path, content)
    assert rlds_mod("pack", "3frames", "--data_dir=.", "--split=val", "--out=out") == 1
    message = capsys.readouterr().err
    assert cause in message and str(path.parent if content is None else path) in message
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(("compression", "inflate"), [("zlib", zlib.decompress), ("gzip", gzip.decompress)])
def test_any_folders_in_many_chunks_on_any_number_of_workers(tmp_path, monkeypatch, compression, inflate):
    monkeypatch.setattr(packer, "_MAX_CHUNK_SAMPLES", 2)
    put_frames(tmp_path, 9, size=(150, 160))
    for number in range(9):
        put(tmp_path / "text" / f"{number:03}_caption.txt")
    flags = ["pack", "folders", "--rgb=a=frameA", "--grey=b=frameB", "--files=text=text", "--num_splits=2"]
    flags += ["--json=amplification_factor=meta", "--suffix=text=_caption"]
    assert rlds_mod(*flags, "--out=plain/x.tfrecord", "--n_workers=1") == 0
    for workers in (1, 3):
        options = [f"--out={workers}/x.tfrecord.z", f"--n_workers={workers}", f"--compression={compression}"]
        assert rlds_mod(*flags, *options) == 0
    assert folder_bytes("1") == folder_bytes("3")
    assert list(map(inflate, folder_bytes("3").values())) == list(folder_bytes("plain").values())
    examples = oracle.read_examples("3/x1.tfrecord.z", compression.upper())
    assert [e["text/encoded"] for e in examples] == [b"%03d_caption.txt" % n for n in (1, 3, 5, 7)]
    assert (len(examples[0]["a"]), len(examples[0]["b"])) == (150 * 160 * 3, 150 * 160)


@pytest.mark.parametrize("compression", ["zlib", "gzip"])
def test_a_compressed_file_with_no_records(tmp_path, compression):
    put(tmp_path / "in/a")
    assert (
        rlds_mod("pack", "folders", "--files=a=in", "--out=x", "--num_splits=2", "--compression", compression)
        == 0
    )
    assert oracle.read("x1", compression.upper()) == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out=x", "at least one folder"),
        ("--files=a=in --files=a=in --out=x", "its own name"),
        ("--files=a=in --suffix=b=_x --out=x", "no folder has that name"),
        ("--files=a=in --out=in/x", "lies inside"),
        ("--files=a=in --out=in --overwrite", "is a folder"),
        ("--rgb=a=in --out=in/a.png --overwrite", "lies inside"),
    ],
)
def test_mistaken_flags(tmp_path, capsys, flags, cause):
    put_image(tmp_path / "in/a.png", photo(4, 4))
    assert rlds_mod("pack", "folders", *flags.split()) == 1
    assert cause in capsys.readouterr().err and os.listdir("in") == ["a.png"]


def test_json_is_read_in_any_encoding(tmp_path):
    notes = {"utf-8-sig": "é", "utf-16-le": "é", "utf-32": "é", "cp1252": "café", "gbk": "拿起杯子放到桌上"}
    for encoding, note in notes.items():
        put(tmp_path / f"meta/{encoding}.json", f'{{"size": [1, 2.5], "by": "{note}"}}'.encode(encoding))
    assert rlds_mod("pack", "folders", "--json", "size=meta", "--out", "sizes.tfrecord") == 0
    assert oracle.read_examples("sizes.tfrecord") == [{"size": ("float32", "[1.0, 2.5]")}] * len(notes)

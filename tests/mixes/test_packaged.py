import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.mixes.mix_file import read_mix
from rlds_dataset_mod.mixes.packaged import find_mix
from tests.mixes.open_x import DATASETS, LONG, write_open_x
from tests.support import REPOSITORY, F, folder_bytes, lanczos, psnr, read_episodes, read_examples

NOT_IN = {"octo": {"dobbe", "fmb", "droid"}, "openvla": {"nyu_door_opening_surprising_effectiveness"}}
BGR_CAMERAS = {
    "berkeley_autolab_ur5": {"hand_image"},
    **dict.fromkeys(
        (f"stanford_hydra_dataset{LONG}", "utaustin_mutex", "berkeley_fanuc_manipulation"),
        frozenset({"image", "wrist_image"}),
    ),
}


def output_name(name):
    return "fmb_dataset" if name == "fmb" else name


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    write_open_x(folder)
    return folder


@pytest.fixture(scope="module")
def converted(bucket, tmp_path_factory):
    targets = {mix: tmp_path_factory.mktemp(mix) for mix in NOT_IN}
    for mix, target in targets.items():
        assert main(["mix", mix, f"--data_dir={bucket}", f"--target_dir={target}", "--n_workers=1"]) == 0
    return targets


@pytest.mark.parametrize(("mix", "count"), [("octo", 25), ("openvla", 27)])
def test_a_mix_holds_its_datasets_and_nothing_else(converted, mix, count):
    written = {path.name for path in converted[mix].iterdir()}
    assert written == {output_name(name) for name in DATASETS.keys() - NOT_IN[mix]}
    assert len(written) == count


def test_the_mixes_agree_on_the_datasets_that_they_share(converted):
    for name in DATASETS.keys() - NOT_IN["octo"] - NOT_IN["openvla"]:
        octo, openvla = (folder_bytes(target / name / "0.1.0") for target in converted.values())
        assert octo and octo == openvla, name


@pytest.mark.parametrize("name", DATASETS)
def test_stock_tfds_reads_what_tensorflow_would_have_made(bucket, converted, name):
    real = DATASETS[name]
    source = bucket / name / real.version
    output = converted["octo" if name in NOT_IN["openvla"] else "openvla"] / output_name(name) / real.version
    info = tfds.builder_from_directory(str(output)).info
    assert (info.name, set(info.splits)) == (output_name(name), set(real.splits))
    pictures = {
        key: f for key, f in real.observation.items() if not isinstance(f, type) and f.shape[1:2] > (63,)
    }

    kept = slice(1, 2) if name == "kuka" else slice(None)  # Only its second episode is a success.
    for split in real.splits:
        ((before,), (after,)) = read_examples(source, split)[kept], read_examples(output, split)
        assert after.keys() == before.keys()
        for key, stored in before.items():
            picture = pictures.get(key.removeprefix("steps/observation/"))
            if picture is None or picture.shape[:2] == (256, 256):
                assert after[key] == stored, key
            elif isinstance(picture, F.Image) and picture.np_dtype == np.uint8:
                assert all(frame.startswith(b"\xff\xd8") for frame in after[key].bytes_list.value), key

    ((before,), (after,)) = read_episodes(source)[kept], read_episodes(output)
    for old, new in zip(before["steps"], after["steps"], strict=True):
        for key in pictures:
            was, now = old["observation"][key], new["observation"][key]
            assert (now.shape[:2], now.dtype) == ((256, 256), was.dtype), key
            if "depth" in key:
                expected = tf.image.resize(np.atleast_3d(was), (256, 256), antialias=True).numpy()
                np.testing.assert_allclose(np.atleast_3d(now), expected, atol=0.51, err_msg=key)
            else:
                expected = lanczos(was, (256, 256))[..., :: -1 if key in BGR_CAMERAS.get(name, ()) else 1]
                assert psnr(now, expected) > max(28, psnr(now, expected[..., ::-1])), key


def test_openvla_finds_fmb_by_the_name_that_it_uses(converted):
    assert tfds.builder("fmb_dataset", data_dir=converted["openvla"]).info.splits["train"].num_examples == 1


@pytest.mark.parametrize("mix", NOT_IN)
def test_the_default_source_is_the_bucket(mix, monkeypatch):
    monkeypatch.setattr("rlds_dataset_mod.mixes.mix_file.locate", str)
    entries = read_mix(find_mix(mix), None, None)
    assert {entry.data_dir for entry in entries} == {"gs://gresearch/robotics"}


@pytest.mark.parametrize(("mix", "folder"), [("octo", "as bridge_dataset"), ("openvla", "as bridge_orig")])
def test_whoever_converts_bridge_is_told_that_it_is_outdated(bucket, capsys, mix, folder):
    words = ["mix", mix, f"--data_dir={bucket}", "--dry_run"]
    assert main([*words, "--only=bridge", "--quiet"]) == 0
    assert folder in capsys.readouterr().err
    assert main([*words, "--skip=bridge"]) == 0
    assert "bridge" not in "".join(capsys.readouterr()).replace(str(bucket), "")
    assert main([*words, "--only=bridge_orig"]) == 1
    assert folder in capsys.readouterr().err


def test_only_names_the_nearest_dataset(bucket, capsys):
    assert main(["mix", "octo", f"--data_dir={bucket}", "--dry_run", "--only=kuka,hydra,voila"]) == 1
    message = capsys.readouterr().err
    assert f"Did you mean stanford_hydra_dataset{LONG}?" in message
    assert "Did you mean viola?" in message


def test_the_script_passes_on_its_flags_and_the_exit_status(bucket, tmp_path):
    def script(*words):
        environment = {**os.environ, "PYTHON": sys.executable, "MIX": "openvla"}
        command = [REPOSITORY / "scripts" / "prepare_open_x.sh", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    target = tmp_path / "open x"
    assert script(target, f"--data_dir={bucket}", "--only=fmb,cmu_stretch").returncode == 0
    assert {path.name for path in target.iterdir()} == {"fmb_dataset", "cmu_stretch"}
    assert script(target, f"--data_dir={tmp_path / 'nothing'}", "--only=droid").returncode == 1
    without_target = script(f"--data_dir={bucket}")
    assert (without_target.returncode, without_target.stderr[:6]) == (2, "Usage:")

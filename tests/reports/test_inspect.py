import json

import fsspec
import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.formats import sampling
from tests.support import F, folder_bytes, read_examples, shard_paths, write_dataset


def inspect(capsys, folder, *flags):
    capsys.readouterr()
    assert main(["inspect", str(folder), "--json", *flags]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


def test_json_agrees_with_tensorflow(capsys, robot):
    report, warnings = inspect(capsys, robot)
    assert not warnings
    size = sum(path.stat().st_size for path in shard_paths(robot))
    assert report["splits"]["train"] == {"episodes": 12, "shards": 3, "missing_shards": 0, "bytes": size}
    assert report["steps_per_episode"] == {"min": 3, "mean": 3, "max": 3}
    assert (report["name"], report["sampled_episodes"], report["provenance"]) == ("robot:1.0.0", 15, None)
    examples = read_examples(robot) + read_examples(robot, "val")
    sizes = {key: sum(example[key].ByteSize() for example in examples) for key in examples[0]}
    shares = {key: feature.pop("byte_share") for key, feature in report["features"].items()}
    assert shares == pytest.approx({key: size / sum(sizes.values()) for key, size in sizes.items()})
    assert report["features"]["steps/observation/wrist_image"] == {
        "kind": "image",
        "sequences": [None],
        "shape": [72, 96, 3],
        "dtype": "uint8",
        "encoding": "jpeg",
        "stored": [{"format": "jpeg", "height": 72, "width": 96}],
    }
    assert report["features"]["steps/language_instruction"]["example"].startswith("task ")


def test_text_shows_the_tree_and_every_conversion(capsys, modify, robot):
    folder = modify(modify(robot, "filter_success"), "resize_and_jpeg_encode(size=32)")
    capsys.readouterr()
    assert main(["inspect", str(folder)]) == 0
    out = capsys.readouterr().out
    assert "\n    observation/\n      image " in out and "stored as 32x32 jpeg" in out
    assert "wrote 10 episodes of 15 in robot:1.0.0" in out
    assert out.index("filter_success()") < out.index("resize_and_jpeg_encode(") < out.index("size=32")


def test_it_tells_what_is_stored_despite_damage_and_a_wrong_declaration(capsys, robot_copy, tmp_path):
    shards, features = shard_paths(robot_copy), robot_copy / "features.json"
    shards[0].unlink()
    shards[1].write_text("<html>503</html>")
    features.write_text(features.read_text().replace('"72"', '"256"').replace('"png"', '"jpeg"'))
    report, warnings = inspect(capsys, robot_copy, f"--preview={tmp_path}/sheet.png")
    assert (report["splits"]["train"]["missing_shards"], report["sampled_episodes"]) == (1, 7)
    assert report["features"]["steps/observation/image"]["stored"][0]["format"] == "png"
    assert "image is declared 256x96 but stored as 72x96" in warnings
    assert warnings.count("error page") == 1
    assert Image.open(tmp_path / "sheet.png").format == "PNG"


def test_a_dataset_without_any_shard_still_shows_its_schema(capsys, robot_copy):
    for shard in robot_copy.glob("*.tfrecord-*"):
        shard.unlink()
    assert main(["inspect", str(robot_copy)]) == 0
    out = capsys.readouterr().out
    assert "3 of the shards missing" in out and "Image((72, 96, 3), uint8, png)" in out


def test_it_samples_and_large_episodes_shrink_the_sample(capsys, tmp_path, monkeypatch):
    examples = [{"x": np.zeros(250, np.float32)}] * 100
    folder = write_dataset(tmp_path, {"x": F.Tensor(shape=(250,), dtype=np.float32)}, {"train": examples})
    assert inspect(capsys, folder)[0]["sampled_episodes"] == 24
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 3500)
    assert inspect(capsys, folder)[0]["sampled_episodes"] == 3
    assert main(["inspect", str(folder), f"--preview={tmp_path}/sheet.png"]) == 1
    assert "has no images to draw" in capsys.readouterr().err


def test_every_command_takes_urls(capsys, robot, tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe({f"{url}/robot/1.0.0/{name}": data for name, data in folder_bytes(robot).items()})
    store.pipe(f"{url}/labels.csv", b"task 1,wave\n")
    remote, local = inspect(capsys, f"{url}/robot", f"--preview={url}/a.png")[0], inspect(capsys, robot)[0]
    assert remote["splits"] == local["splits"] and remote["sampled_episodes"] == 15
    assert main(["verify", f"{url}/robot", "--deep", "--n_workers=1"]) == 0
    assert main(["stats", f"{url}/robot", f"--out={url}/stats.json", "--n_workers=1"]) == 0
    assert json.loads(store.cat(f"{url}/stats.json"))["num_transitions"] == 45
    flags = [
        f"--target_dir={url}/out",
        f"--preview={url}/b.png",
        f"--mods=relabel_language('{url}/labels.csv')",
    ]
    assert main(["modify", f"--dataset={url}/robot", "--dry_run", *flags]) == 0
    assert "relabelled 4 episodes" in capsys.readouterr().out
    assert store.cat(f"{url}/a.png")[:4] == store.cat(f"{url}/b.png")[:4] == b"\x89PNG"
    store.rm(url, recursive=True)

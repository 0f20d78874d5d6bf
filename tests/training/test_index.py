"""What the index offers beyond StepDataset."""

import numpy as np
import pytest

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.pipeline.opening import open_pipeline
from rlds_dataset_mod.records.example import join_example, split_example
from rlds_dataset_mod.training.building import open_index
from tests import support


def test_splits_and_blank_frames(robot_copy, tmp_path):
    examples = [support.tf.train.Example.FromString(r) for r in support.read_records(robot_copy)[:4]]
    examples[1].features.feature["steps/observation/wrist_image"].bytes_list.value[2] = b""
    support.write_records(support.shard_paths(robot_copy)[0], [e.SerializeToString() for e in examples])
    index = open_index(
        open_pipeline(robot_copy, mods="filter_success", options=Options(n_workers=1)), tmp_path
    )
    assert index.splits == {"train": range(8), "val": range(8, 10)}
    assert index.source_indexes.tolist() == [0, 1, 3, 4, 6, 7, 9, 10, 0, 1]
    blank = [index.blank_steps(index.schema.leaf("wrist_image"), number) for number in range(10)]
    assert np.argwhere(blank).tolist() == [[1, 2]]


@pytest.mark.parametrize("lists", [1, 2])
def test_frames_are_found_whatever_lies_between_them(robot_copy, tmp_path, lists):
    """Their lengths take one to three bytes, and protobuf lets a writer give one list in several parts."""
    key, (first, *others) = "steps/observation/wrist_image", support.read_records(robot_copy)[:4]
    frames = [b"a" * 127, b"b" * 128, b"c" * 16_384]
    parts = [frames] if lists == 1 else [frames[:1], frames[1:]]
    features = {name: [value] for name, value in split_example(first).items()}
    features[key] = [
        support.tf.train.Feature(bytes_list={"value": part}).SerializeToString() for part in parts
    ]
    support.write_records(support.shard_paths(robot_copy)[0], [b"".join(join_example(features)), *others])
    assert support.read_examples(robot_copy)[0][key].bytes_list.value == frames
    index = open_index(open_pipeline(robot_copy, options=Options(n_workers=1)), tmp_path)
    assert [cell.stored for cell in index.episode(0).column(index.schema.leaves[key]).items[:]] == frames


def test_a_formats_own_edit_is_made_once_and_before_the_mods(tmp_path):
    h5py = pytest.importorskip("h5py")
    jpegs = [support.tf.io.encode_jpeg(support.photo(64, 64, seed)).numpy() for seed in range(3)]
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["action"] = np.zeros((3, 2))
        file["observations/images/top"] = [np.frombuffer(jpeg.ljust(9000, b"\0"), np.uint8) for jpeg in jpegs]
    options = Options(n_workers=1, bgr_jpeg=True)
    index = open_index(open_pipeline(tmp_path / "demo.hdf5", mods="flip_images", options=options), tmp_path)
    expected = [support.tf.io.decode_jpeg(jpeg).numpy()[::-1, :, ::-1] for jpeg in jpegs]
    np.testing.assert_equal(index.episode(0)["top"], expected)


def test_real_episodes(shared_data, tmp_path):
    folder = shared_data / "rlds" / "bridge_dataset" / "1.0.0"
    index = open_index(open_pipeline(folder, options=Options(splits="val", n_workers=1)), tmp_path)
    stored, episode = support.read_examples(folder, "val")[0], index.episode(0)
    frame = support.tf.io.decode_image(stored["steps/observation/image_0"].bytes_list.value[3])
    np.testing.assert_equal(episode.column(index.schema.leaf("image_0")).items[3].value(), frame.numpy())
    assert (
        episode["language_embedding"].ravel().tolist()
        == stored["steps/language_embedding"].float_list.value[:]
    )

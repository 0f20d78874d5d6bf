"""A point in space is drawn as a spot, and the new matrix must project it to where the spot went."""

import numpy as np
import pytest

from rlds_dataset_mod import RldsModError
from tests.support import F, read_episodes, rlds_episode, rlds_features, write_dataset

pytestmark = pytest.mark.compat
RESIZE = "resize_and_jpeg_encode"
MATRIX = np.float32([[110, 0, 62.5], [0, 100, 41], [0, 0, 1]])
POINT = np.array([0.1, 0.15, 2])
FOLLOW = "intrinsics={'image': 'matrix'}"


def projected(matrix):
    x, y, scale = matrix.reshape(3, 3) @ POINT
    return x / scale, y / scale


def spot(size):
    (x, y), (rows, columns) = projected(MATRIX), np.indices(size)
    return np.uint8(np.rint(250 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 50)))[..., None].repeat(
        3, 2
    )


def centre(image):
    weights = np.maximum(image[..., 1] - 10.0, 0)
    return [np.average(places, weights=weights) for places in np.indices(weights.shape)[::-1]]


def write(folder, sizes, shape, per_step=True, matrix=MATRIX):
    camera = F.Image(shape=(*shape, 3), encoding_format="jpeg")
    feature, value = {"matrix": F.Tensor(shape=matrix.shape, dtype=matrix.dtype)}, {"matrix": matrix}
    observations = [
        {"image": spot(size), "other": spot(size), **(value if per_step else {})} for size in sizes
    ]
    features = rlds_features(
        {"image": camera, "other": camera, **(feature if per_step else {})}, **({} if per_step else feature)
    )
    return write_dataset(
        folder, features, {"train": [rlds_episode(0, observations, **({} if per_step else value))]}
    )


def assert_followed(output):
    (episode,) = read_episodes(output)
    assert len(episode["steps"]) == 2
    for step in episode["steps"]:
        matrix = step["observation"].get("matrix", episode.get("matrix"))
        np.testing.assert_allclose(projected(matrix), centre(step["observation"]["image"]), atol=0.12)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("spots"), [(90, 124)] * 2, (90, 124))


@pytest.mark.parametrize(
    "mods",
    [
        f"{RESIZE}({FOLLOW})",
        f"{RESIZE}(size=77, mode='pad', {FOLLOW})",
        f"{RESIZE}(size=64, mode='crop', exact=True, {FOLLOW})",
        f"flip_images('horizontal', {FOLLOW})",
        f"crop_images((11, 20, 70, 90), {FOLLOW}),flip_images({FOLLOW}),{RESIZE}(mode='fit', {FOLLOW})",
    ],
)
def test_the_matrix_follows_the_pixels(source, modify, mods):
    assert_followed(modify(source, mods))


def test_one_flat_matrix_for_an_episode_whose_declared_size_is_open(tmp_path, modify):
    source = write(tmp_path, [(90, 124)] * 2, (None, None), per_step=False, matrix=np.float64(MATRIX.ravel()))
    assert_followed(modify(source, f"flip_images({FOLLOW}),{RESIZE}({FOLLOW})"))


def test_frames_of_different_sizes_need_a_matrix_each(tmp_path, modify):
    sizes = [(90, 124), (100, 101)]
    assert_followed(modify(write(tmp_path / "a", sizes, (None, None)), f"{RESIZE}({FOLLOW})"))
    with pytest.raises(RldsModError, match="differ in size"):
        modify(write(tmp_path / "b", sizes, (None, None), per_step=False), f"{RESIZE}({FOLLOW})")


def test_the_matrix_of_a_camera_that_is_not_changed_stays(source, modify):
    assert_followed(modify(source, f"{RESIZE}(keys='other', {FOLLOW})"))


@pytest.mark.parametrize(
    ("intrinsics", "message"),
    [
        ({"image": "action"}, "not a 3x3 or 3x4 matrix of floats"),
        ({"action": "matrix"}, "not an image"),
        ({"image": "matrics"}, "Did you mean matrix"),
        ({"image": "matrix", "other": "matrix"}, "can follow only one"),
        ({"image": 3}, "intrinsics must"),
    ],
)
def test_wrong_keys_are_refused(source, modify, intrinsics, message):
    with pytest.raises(RldsModError, match=message):
        modify(source, f"flip_images(intrinsics={intrinsics})")

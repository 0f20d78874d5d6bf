import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.mod_functions import ResizeAndJpegEncode
from tests.support import (
    F,
    lanczos,
    photo,
    psnr,
    read_episodes,
    read_examples,
    rlds_episode,
    rlds_features,
    write_dataset,
)

pytestmark = pytest.mark.compat
RESIZE = "resize_and_jpeg_encode"
JPEG, PNG = b"\xff\xd8", b"\x89P"


def one_step(tmp_path, observations):
    """A dataset of one step, from {key: (feature, value)}."""
    features = rlds_features({key: feature for key, (feature, _) in observations.items()})
    episode = rlds_episode(0, [{key: value for key, (_, value) in observations.items()}])
    return write_dataset(tmp_path / "data", features, {"train": [episode]})


def observation(folder):
    return read_episodes(folder)[0]["steps"][0]["observation"]


def stored(folder, key):
    return read_examples(folder)[0][f"steps/observation/{key}"].bytes_list.value[0]


def declared(folder):
    return tfds.builder_from_directory(str(folder)).info.features["steps"]["observation"]


def bilinear(depth, size=(256, 256)):
    planes = depth.reshape(*depth.shape[:2], 1).astype(np.float32)
    return tf.image.resize(planes, size, "bilinear", antialias=True).numpy().reshape(*size, *depth.shape[2:])


@pytest.mark.parametrize(("size", "encoding"), [((480, 640), "png"), ((512, 640), "jpeg"), ((84, 84), None)])
def test_quality_and_size_match_tensorflows(tmp_path, modify, size, encoding):
    source = one_step(
        tmp_path, {"image": (F.Image(shape=(*size, 3), encoding_format=encoding), photo(*size))}
    )
    output = modify(source, RESIZE)
    reference = lanczos(observation(source)["image"], (256, 256))
    theirs = tf.io.encode_jpeg(reference).numpy()
    assert psnr(observation(output)["image"], reference) > psnr(tf.io.decode_image(theirs), reference) - 0.3
    assert len(stored(output, "image")) == pytest.approx(len(theirs), rel=0.05)
    assert declared(output)["image"].encoding_format == "jpeg"


def test_every_kind_of_depth(tmp_path, modify):
    plane = photo(90, 120, channels=1)
    depths = {
        "depth_rank2": (F.Tensor(shape=(90, 120), dtype=np.float32), plane[..., 0] / np.float32(9)),
        "depth_image": (
            F.Tensor(shape=(90, 120, 1), dtype=np.float32, encoding="zlib"),
            plane / np.float32(9),
        ),
        "depth_int": (F.Tensor(shape=(90, 120, 1), dtype=np.int32), plane.astype(np.int32) * 300),
        "image_with_depth": (F.Image(shape=(90, 120, 1), dtype=np.float32), plane / np.float32(9)),
        "depth_16": (F.Image(shape=(90, 120, 1), dtype=np.uint16), plane.astype(np.uint16) * 200),
        "depth_jpeg": (F.Image(shape=(90, 120, 1), encoding_format="jpeg"), plane),
    }
    source = one_step(tmp_path, depths)
    output = modify(source, RESIZE)
    before, after = observation(source), observation(output)
    for key, value in before.items():
        assert after[key].dtype == value.dtype
        tolerance = 1e-3 if value.dtype.kind == "f" else 0.5 + value.max() * 2e-5
        np.testing.assert_allclose(after[key], bilinear(value), atol=tolerance, err_msg=key)
    assert stored(output, "depth_jpeg")[:2] == PNG
    assert declared(output)["depth_image"].to_json()["content"]["encoding"] == "zlib"
    assert not isinstance(declared(output)["depth_rank2"], F.Image)
    nearest = observation(modify(source, f"{RESIZE}(depth='nearest')"))
    assert all(set(np.unique(nearest[key])) <= set(np.unique(before[key])) for key in before)


def test_odd_pictures_are_resized_and_keep_their_kind(tmp_path, modify):
    ids = (photo(128, 100, channels=1) // 64 * 50).astype(np.uint8)
    stack = np.stack([photo(70, 80, seed) for seed in range(2)])
    source = one_step(
        tmp_path,
        {
            "cameras": ({"front/left": F.Image(shape=(70, 80, 3))}, {"front/left": photo(70, 80)}),
            "any_size": (F.Image(shape=(None, None, 3)), photo(50, 300)),
            "grey": (F.Image(shape=(70, 80, 1)), photo(70, 80, channels=1)),
            "rgba": (F.Image(shape=(70, 80, 4)), photo(70, 80, channels=4)),
            "tensor": (F.Tensor(shape=(70, 80, 3), dtype=np.uint8), photo(70, 80)),
            "loose": (F.Tensor(shape=(None, None, 3), dtype=np.uint8, encoding="zlib"), photo(70, 80)),
            "stack": (F.Tensor(shape=(2, 70, 80, 3), dtype=np.uint8, encoding="bytes"), stack),
            "history": (F.Sequence(F.Image(shape=(70, 80, 3))), stack),
            "segmentation": (F.Tensor(shape=(128, 100), dtype=np.uint8), ids[..., 0]),
            "wrist_mask": (F.Image(shape=(128, 100, 1)), ids),
        },
    )
    output = modify(source, f"{RESIZE}(size=96)")
    before, after = observation(source), observation(output)
    assert psnr(after["cameras"]["front/left"], lanczos(photo(70, 80), (96, 96))) > 30
    for key, least in {
        "any_size": 28,
        "grey": 35,
        "rgba": 50,
        "tensor": 50,
        "loose": 50,
        "stack": 50,
        "history": 30,
    }.items():
        assert psnr(after[key], lanczos(before[key], (96, 96))) > least, key
    assert [stored(output, key)[:2] for key in ("grey", "rgba", "wrist_mask")] == [JPEG, PNG, PNG]
    nearest = tf.image.resize(ids, (96, 96), "nearest").numpy()
    np.testing.assert_array_equal(after["wrist_mask"], nearest)
    np.testing.assert_array_equal(after["segmentation"], nearest[..., 0])


def test_what_is_no_large_picture_is_left_alone(tmp_path, modify, capsys):
    def floats(*shape, dtype=np.float32):
        return F.Tensor(shape=shape, dtype=dtype), np.random.default_rng(0).random(shape).astype(dtype)

    source = one_step(
        tmp_path,
        {
            "narrow": (F.Image(shape=(32, 128, 3)), photo(32, 128)),
            "point_cloud": floats(512, 3, dtype=np.float16),
            "optical_flow": floats(64, 64, 2),
            "matrix": floats(64, 64),
            "depth_intrinsics": floats(3, 3),
        },
    )
    assert read_examples(modify(source, RESIZE)) == read_examples(source)
    assert "observation/narrow is left as it is: it is 32x128, and a picture with a side under 64" in (
        capsys.readouterr().err
    )


def test_the_stored_bytes_decide(tmp_path, modify, capsys):
    jpeg, png = F.Image(shape=(256, 256, 3), encoding_format="jpeg"), F.Image(shape=(256, 256, 3))
    ready = tf.io.encode_jpeg(photo(256, 256), quality=60).numpy()
    source = one_step(
        tmp_path,
        {
            "ready": (jpeg, ready),
            "ready_undeclared": (png, ready),
            "really_png": (jpeg, tf.io.encode_png(photo(256, 256)).numpy()),
            "really_small": (jpeg, tf.io.encode_jpeg(photo(64, 64)).numpy()),
        },
    )
    output = modify(source, RESIZE)
    assert stored(output, "ready") == stored(output, "ready_undeclared") == ready
    assert stored(output, "really_png")[:2] == JPEG
    assert observation(output)["really_small"].shape == (256, 256, 3)
    printed = capsys.readouterr()
    assert "declared 256x256 but stored as 64x64" in printed.err
    assert "really_small is enlarged" in printed.out
    assert observation(modify(source, f"{RESIZE}(upscale=False)"))["really_small"].shape == (64, 64, 3)
    assert len(stored(modify(source, f"{RESIZE}(quality=20)"), "ready")) < len(ready) * 0.7


@pytest.mark.parametrize(
    ("arguments", "scaled", "final"),
    [
        ("size=(40, 50)", (40, 50), (40, 50)),
        ("size=60, mode='fit'", (40, 60), (40, 60)),
        ("size=60, mode='pad'", (40, 60), (60, 60)),
        ("size=60, mode='crop'", (60, 90), (60, 60)),
        ("size=100, upscale=False", (80, 100), (80, 100)),
        ("size=131, mode='pad', upscale=False", (80, 120), (131, 131)),
        ("size=100, mode='crop', upscale=False", (80, 120), (80, 100)),
    ],
)
def test_colour_and_depth_get_the_same_geometry(tmp_path, modify, arguments, scaled, final):
    image, depth = photo(80, 120), photo(80, 120, channels=1) / np.float32(3)
    source = one_step(
        tmp_path,
        {
            "image": (F.Tensor(shape=image.shape, dtype=np.uint8, encoding="bytes"), image),
            "depth": (F.Image(shape=(None, None, 1), dtype=np.float32), depth),
        },
    )
    after = observation(modify(source, f"{RESIZE}({arguments})"))
    assert psnr(after["image"], tf.image.resize_with_crop_or_pad(lanczos(image, scaled), *final)) > 50
    expected = tf.image.resize_with_crop_or_pad(bilinear(depth, scaled), *final)
    np.testing.assert_allclose(after["depth"], expected, atol=1e-3)


def test_a_declared_size_that_only_some_episodes_have_becomes_variable(tmp_path, modify):
    episodes = [
        rlds_episode(n, [{"image": tf.io.encode_png(photo(*[8 if n < 9 else 16] * 2)).numpy()}])
        for n in range(12)
    ]
    source = write_dataset(
        tmp_path, rlds_features({"image": F.Image(shape=(16, 16, 3))}), {"train": episodes}
    )
    flipped = read_episodes(modify(source, "flip_image_channels"))
    assert [len(episode["steps"][0]["observation"]["image"]) for episode in flipped] == [8] * 9 + [16] * 3


def test_keys_choose_cameras_and_the_others_keep_their_bytes(robot, modify):
    output = modify(robot, f"{RESIZE}(size=32, keys='wrist*')")
    assert observation(output)["wrist_image"].shape == (32, 32, 3)
    for before, after in zip(read_examples(robot), read_examples(output), strict=True):
        assert [key for key in before if before[key] != after[key]] == ["steps/observation/wrist_image"]
    with pytest.raises(RldsModError, match=r"state is Tensor.*not an image"):
        modify(robot, f"{RESIZE}(keys='state')")


def test_resize_then_flip_encodes_once(robot, modify):
    first = modify(robot, f"{RESIZE},flip_image_channels")
    assert read_examples(first) == read_examples(modify(robot, f"flip_image_channels,{RESIZE}"))
    reference = lanczos(observation(robot)["image"], (256, 256))[..., ::-1]
    assert (
        psnr(observation(first)["image"], reference)
        > psnr(tf.io.decode_image(tf.io.encode_jpeg(reference)), reference) - 0.3
    )


def test_a_video_and_a_dataset_that_is_not_rlds(tmp_path, modify):
    features = {
        "image": F.Image(),
        "clip": F.Video(shape=(None, 64, 70, 3)),
        "label": F.ClassLabel(names=["a", "b"]),
    }
    example = {"image": photo(90, 70), "clip": np.stack([photo(64, 70)] * 2), "label": "b"}
    source = write_dataset(tmp_path, features, {"train": [example]}, supervised_keys=("image", "label"))
    output = modify(source, [ResizeAndJpegEncode(size=32)])
    (result,) = read_episodes(output)
    assert (result["image"].shape, result["clip"].shape, result["label"]) == ((32, 32, 3), (2, 32, 32, 3), 1)
    info = tfds.builder_from_directory(str(output)).info
    assert isinstance(info.features["clip"], F.Video)
    assert (info.features["label"].names, info.supervised_keys) == (["a", "b"], ("image", "label"))
    assert (
        tfds.builder_from_directory(str(modify(source, "drop_features('label')"))).info.supervised_keys
        is None
    )
    with pytest.raises(RldsModError, match="needs episodes with `steps`"):
        modify(source, "trim_steps(first=1)")


@pytest.mark.parametrize("declared_side", ["64", "256"])
def test_the_bridge_sample(shared_data, tmp_path, modify, declared_side):
    original = shared_data / "rlds" / "bridge_dataset" / "1.0.0"
    source = tmp_path / "bridge_orig" / "1.0.0"
    source.mkdir(parents=True)
    for file in original.iterdir():
        (source / file.name).write_bytes(file.read_bytes())
    features = source / "features.json"
    features.write_text(features.read_text().replace('"64"', f'"{declared_side}"'))
    output = modify(source, RESIZE, max_episodes=2)
    assert output.parent.name == "bridge_orig"
    before = tf.io.decode_jpeg(stored(original, "image_0"), dct_method="INTEGER_ACCURATE")
    assert psnr(observation(output)["image_0"], lanczos(before, (256, 256))) > 37
    assert len(read_episodes(output, "val")) == 2


ROLES = {
    "image_depthai_14": JPEG,
    "depth_camera_rgb": JPEG,
    "depthColor": JPEG,
    "depth": PNG,
    "wrist_depth_2": PNG,
    "packedDepthImage": PNG,
}


def test_three_bytes_are_depth_only_by_a_whole_word_and_roles_overrule(tmp_path, modify, capsys):
    source = one_step(tmp_path, {key: (F.Image(shape=(70, 80, 3)), photo(70, 80)) for key in ROLES})
    output = modify(source, f"{RESIZE}(size=64)")
    assert {key: stored(output, key)[:2] for key in ROLES} == ROLES
    lines = capsys.readouterr().out.splitlines()
    assert any("taken as colour" in line and "image_depthai_14" in line for line in lines)
    assert any("taken as depth" in line and "wrist_depth_2" in line for line in lines)
    output = modify(source, f"{RESIZE}(size=64, roles={{'depth': 'color', '*depthai*': 'mask'}})")
    assert stored(output, "depth")[:2] == JPEG
    nearest = tf.image.resize(photo(70, 80), (64, 64), "nearest")
    np.testing.assert_array_equal(observation(output)["image_depthai_14"], nearest)
    with pytest.raises(RldsModError, match="roles must map keys to 'colour', 'depth' or 'mask'"):
        modify(source, f"{RESIZE}(roles={{'depth': 'rgb'}})")


def test_a_role_makes_a_picture_of_what_did_not_look_like_one(tmp_path, modify):
    ranges = photo(70, 80, channels=1)[..., 0] / np.float32(3)
    source = one_step(tmp_path, {"range": (F.Tensor(shape=(70, 80), dtype=np.float32), ranges)})
    output = modify(source, f"{RESIZE}(roles={{'range': 'depth'}})")
    np.testing.assert_allclose(observation(output)["range"], bilinear(ranges), atol=1e-3)


def test_the_hook_of_a_subclass_is_not_bypassed(tmp_path, modify):
    class Darkened(ResizeAndJpegEncode):
        def apply(self, value, leaf):
            return super().apply(value, leaf) * 0

    camera = F.Image(shape=(70, 80, 3), encoding_format="jpeg")
    assert not observation(modify(one_step(tmp_path, {"image": (camera, photo(70, 80))}), [Darkened]))[
        "image"
    ].any()

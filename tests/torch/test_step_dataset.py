"""StepDataset against stock TFDS, and against the stream, which its own tests hold to TFDS."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import fsspec
import numpy as np
import pytest

from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.errors import DataError, ModError, RldsModError
from rlds_dataset_mod.mods import EpisodeMod, ValueMod
from rlds_dataset_mod.mods.contract import TfdsModFunction
from tests import support
from tests.support import F
from tests.torch.few_files import allow_few_files

pytest.importorskip("torch")
from torch.utils.data import DataLoader

from rlds_dataset_mod.storage.local import LocalLocation
from rlds_dataset_mod.torch import Augmentation, MixtureSampler, RLDSDataset, StepDataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

AUGMENT = Augmentation(size=(32, 40), crop=0.8, brightness=0.2, contrast=0.2, saturation=0.2, hue=0.05)


def steps_of(path, split="train", **options):
    return StepDataset(path, split, n_workers=1, **options)


def samples(dataset):
    return [dataset[n] for n in reversed(range(len(dataset)))][::-1]


def assert_same(found, expected):
    """In type, dtype and shape too."""
    assert type(found) is type(expected)
    if isinstance(expected, dict | list):
        assert len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def assert_equals_stream(path, split="train", **options):
    expected = list(RLDSDataset(path, split, **options))
    assert expected
    assert_same(samples(steps_of(path, split, **options)), expected)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Each way in which TFDS stores a large or an uneven value."""
    rng = np.random.default_rng(0)
    observation = {
        "image": F.Image(shape=(None, None, 3), encoding_format="jpeg"),
        "raw": F.Tensor(shape=(20, 24, 3), dtype=np.uint8),
        "depth": F.Tensor(shape=(20, 24), dtype=np.float32),
        "packed_depth": F.Tensor(shape=(20, 24), dtype=np.uint16, encoding="zlib"),
        "cloud": F.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes"),
        "counts": F.Tensor(shape=(200,), dtype=np.int64),
        "views": F.Sequence(F.Image(shape=(8, 8, 3))),
        "words": F.Sequence(F.Text()),
    }

    def episode(number, length):
        observations = [
            {
                "image": support.photo(24 + t % 2, 32, 9 * number + t),
                "raw": support.photo(20, 24, 9 * number + t),
                "depth": rng.random((20, 24), np.float32),
                "packed_depth": rng.integers(0, 9000, (20, 24), np.uint16),
                "cloud": rng.random((t + 1, 3), np.float32),
                "counts": rng.integers(-(2**40), 2**40, 200),
                "views": [support.photo(8, 8, 50 + view + t) for view in range(1 + t % 2)],
                "words": ["a\0", f"{t}"][: 1 + t % 2],
            }
            for t in range(length)
        ]
        return support.rlds_episode(number, observations, goal=support.photo(8, 8, number))

    features = support.rlds_features(observation, goal=F.Image(shape=(8, 8, 3)))
    episodes = [episode(*pair) for pair in enumerate((1, 6, 2, 5))]
    return support.write_dataset(tmp_path_factory.mktemp("varied"), features, {"train": episodes}, shards=2)


def test_samples_are_the_steps_that_tfds_reads(robot):
    episodes = support.read_episodes(robot)
    dataset = steps_of(robot)
    np.testing.assert_equal(samples(dataset), [{**e, "steps": step} for e in episodes for step in e["steps"]])
    assert dataset[-1]["id"] == 11
    with pytest.raises(IndexError, match="no sample 36 among 36"):
        dataset[36]


@pytest.mark.parametrize("options", [{"horizon": 3}, {"history": 3, "horizon": 2, "stride": 2}])
def test_every_kind_of_feature_equals_the_streams_and_stays_in_the_source(varied, cache, options, capsys):
    assert_equals_stream(varied, **options)
    assert_equals_stream(varied, mods="subsample_steps(2),rename_feature('depth', 'far_depth')", **options)
    source_size = sum(shard.stat().st_size for shard in support.shard_paths(varied))
    assert all(index.stat().st_size < source_size / 4 for index in cache.iterdir())
    assert "whole episode" not in capsys.readouterr().err


class SwapsCameras(EpisodeMod):
    def edit(self, episode):
        episode["action"] = episode["action"] + episode["image"].mean(dtype=np.float32)
        episode["wrist_image"] = episode["wrist_image"]


@pytest.mark.parametrize(
    "mods",
    [
        "filter_success,flip_image_channels,resize_and_jpeg_encode(size=32),flip_images,subsample_steps(2)",
        "rename_feature('image', 'a'),rename_feature('wrist_image', 'steps/observation/image'),flip_images",
        [SwapsCameras],
    ],
)
def test_mods_give_what_they_give_the_stream(robot, mods):
    assert_equals_stream(robot, "train[3:9]+val", mods=mods, history=2, horizon=2)


class SkipsFirstStep(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        return ds.map(lambda episode: {**episode, "steps": episode["steps"].skip(1)})


class SkipsFirstEpisode(SkipsFirstStep):
    @classmethod
    def mod_dataset(cls, ds):
        return ds.skip(1)


@pytest.mark.parametrize("mods", [[SkipsFirstStep], [SkipsFirstEpisode], "limit_episodes(2),drop_duplicates"])
def test_tensorflow_and_a_first_pass_give_what_modify_writes(robot, modify, mods):
    episodes = support.read_episodes(modify(robot, mods, splits="val"), "val")
    expected = [{**e, "steps": step} for e in episodes for step in e["steps"]]
    assert len(expected) == 6
    np.testing.assert_equal(samples(steps_of(robot, "val", mods=mods)), expected)


class Inverts(EpisodeMod):
    def edit(self, episode):
        episode["image"] = 255 - episode["image"]


def test_new_frames_are_refused_if_they_are_asked_for(robot):
    with pytest.raises(RldsModError, match="new frames of steps/observation/image from"):
        steps_of(robot, "val", mods=[Inverts])
    assert_equals_stream(robot, "val", mods=[Inverts], keys=["wrist_image", "action"], horizon=2)


def test_a_sample_reads_only_its_own_frames(robot, monkeypatch):
    dataset, sizes, read = steps_of(robot, keys="wrist_image", history=2), [], LocalLocation.read_range
    monkeypatch.setattr(LocalLocation, "read_range", lambda *place: sizes.append(place[-1]) or read(*place))
    dataset[5]
    stored = support.read_examples(robot)[1]["steps/observation/wrist_image"].bytes_list.value
    assert sizes == [len(stored[1]), len(stored[2])]


def test_lerobot_videos(robot, tmp_path, capsys):
    pytest.importorskip("pyarrow")
    path = convert_dataset(robot, target_dir=tmp_path, to="lerobot", fps=5, max_episodes=3, n_workers=1).path
    assert_equals_stream(path, history=2, horizon=2)
    assert_equals_stream(path, mods="subsample_steps(2),flip_images", horizon=2)
    assert "whole episode" not in capsys.readouterr().err
    dataset, video = steps_of(path, keys="image"), next(Path(path).glob("videos/*.image/*/*.mp4"))
    flip_a_bit(video, video.read_bytes().index(b"mdat") + 40)
    with pytest.raises(DataError, match=f"episode 0.*step 0, key steps/observation/image: .*{video.name}"):
        dataset[0]
    assert dataset[8]["steps"]["observation"]["image"].shape == (72, 96, 3)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_files_that_lerobot_wrote(shared_data, version):
    pytest.importorskip("pyarrow")
    assert_equals_stream(shared_data / "lerobot" / version, history=2)


def test_hdf5_recordings(tmp_path, capsys):
    h5py = pytest.importorskip("h5py")
    frames = np.stack([support.photo(64, 64, seed) for seed in range(4)])
    jpegs = [np.frombuffer(support.tf.io.encode_jpeg(frame).numpy(), np.uint8) for frame in frames]
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        for number in range(2):
            group = file.create_group(f"data/demo_{number}")
            group["actions"], group["obs/depth"] = np.full((4, 3), number / 2), frames[..., number] / 9
            group.create_dataset("obs/front_image", data=frames[::-1] + number, compression="gzip")
            group["obs/padded_image"] = [np.pad(jpeg, (0, 9000 - len(jpeg))) for jpeg in jpegs]
            uneven = group.create_dataset("obs/side_image", (4,), h5py.vlen_dtype(np.uint8))
            for step, jpeg in enumerate(jpegs[::-1]):
                uneven[step] = jpeg
    assert_equals_stream(tmp_path / "demo.hdf5", history=2, horizon=2)
    assert_equals_stream(tmp_path / "demo.hdf5", mods="subsample_steps(2),flip_images", horizon=2)
    assert "whole episode" not in capsys.readouterr().err
    dataset, file = steps_of(tmp_path / "demo.hdf5"), tmp_path / "demo.hdf5"
    flip_a_bit(file, file.read_bytes().index((frames[2, ..., 1] / 9).tobytes()))
    with pytest.raises(DataError, match=r"demo_1\): step 2, key steps/observation/depth: it is not what"):
        dataset[6]


def test_each_way_of_reading_hdf5_files_has_its_own_index(tmp_path, capsys):
    h5py = pytest.importorskip("h5py")
    path, colours = tmp_path / "own.h5", np.uint8([[250, 0, 60 * step] for step in range(4)])
    frames = np.tile(colours[:, None, None], (1, 64, 64, 1))
    with h5py.File(path, "w") as file:
        file["take_0/joints"] = np.arange(8.0).reshape(4, 2)
        camera = file.create_dataset("take_0/camera", (4,), h5py.vlen_dtype(np.uint8))
        for step, frame in enumerate(frames):
            camera[step] = np.frombuffer(support.tf.io.encode_jpeg(frame).numpy(), np.uint8)
    layout = {"hdf5_episodes": "take_*", "hdf5_keys": "action=joints[1:],observation/image=camera"}
    other = layout | {"bgr_jpeg": True, "instruction": "wave"}
    assert main(["index-steps", str(path), *(f"--{k}={v}" for k, v in other.items()), "--n_workers=1"]) == 0
    plain, swapped = steps_of(path, **layout), steps_of(path, **other)
    assert capsys.readouterr().out.count("Building") == 2
    for dataset, colour in ((plain, colours[1]), (swapped, colours[1, ::-1])):
        step = pickle.loads(pickle.dumps(dataset))[1]["steps"]
        assert step["action"].tolist() == [4, 5]
        np.testing.assert_allclose(step["observation"]["image"][0, 0], colour * 1.0, atol=3)
    assert swapped[0]["steps"]["language_instruction"] == b"wave"
    assert_equals_stream(path, mods="flip_images", history=2, **other)


def test_a_frame_that_cannot_be_read_alone_comes_with_its_episode(robot_copy, capsys):
    writing = pytest.importorskip("array_record.python.array_record_module")
    expected = list(RLDSDataset(robot_copy, "val", history=2))
    for shard in support.shard_paths(robot_copy, "val"):
        writer = writing.ArrayRecordWriter(str(shard).replace(".tfrecord", ".array_record"), "group_size:1")
        for record in support.tf.data.TFRecordDataset(str(shard)):
            writer.write(record.numpy())
        writer.close()
    support.edit_json(robot_copy / "dataset_info.json", lambda info: info.update(fileFormat="array_record"))
    assert_same(samples(steps_of(robot_copy, "val", history=2)), expected)
    assert "reads a whole episode to get at steps/observation/image, " in capsys.readouterr().err


def test_a_bucket_works_but_is_better_streamed(robot, tmp_path, capsys):
    url, store = f"memory://{tmp_path.name}/robot/1.0.0", fsspec.filesystem("memory")
    store.pipe({f"{url}/{file.name}": file.read_bytes() for file in robot.iterdir()})
    assert_same(samples(steps_of(url, "val", history=2)), list(RLDSDataset(robot, "val", history=2)))
    assert "Streaming with RLDSDataset suits a bucket better" in capsys.readouterr().err
    store.rm(url, recursive=True)


def test_the_index_is_built_once_and_again_when_the_source_or_a_mod_changes(robot_copy, cache, capsys):
    class Adds(ValueMod):
        KEYS, AMOUNT = "action", 1

        def apply(self, value, leaf):
            return value + self.AMOUNT

    def first_action():
        action = steps_of(robot_copy, mods=[Adds])[0]["steps"]["action"][0]
        return action, capsys.readouterr().out.count("Building")

    before = support.folder_bytes(robot_copy)
    assert [first_action(), first_action()] == [(1, 1), (1, 0)]
    assert support.folder_bytes(robot_copy) == before
    first, second, _ = support.shard_paths(robot_copy)
    first.write_bytes(second.read_bytes())
    assert first_action() == (5, 1) and len(list(cache.iterdir())) == 1
    Adds.AMOUNT = 2
    assert first_action() == (6, 1)


def test_the_command_builds_the_index_that_the_dataset_uses(robot, tmp_path, capsys):
    flags = ["--splits=val", "--mods=filter_success", "--n_workers=2", f"--cache_dir={tmp_path / 'own'}"]
    assert main(["index-steps", str(robot), *flags]) == 0
    assert "6 steps in 2 episodes" in capsys.readouterr().out
    assert len(StepDataset(robot, "val", "action", "filter_success", cache_dir=tmp_path / "own")) == 6
    assert "Building" not in capsys.readouterr().out


class FailsOnRequest(EpisodeMod):
    def edit(self, episode):
        print("seen", episode.index)
        assert str(episode.index) != os.environ["FAILING_EPISODE"]


def test_an_interrupted_build_goes_on(robot, cache, monkeypatch, capsys):
    monkeypatch.setenv("FAILING_EPISODE", "9")
    with pytest.raises(ModError):
        steps_of(robot, mods=[FailsOnRequest])
    capsys.readouterr()
    monkeypatch.setenv("FAILING_EPISODE", "")
    dataset = steps_of(robot, mods=[FailsOnRequest])
    assert capsys.readouterr().out.count("seen") == 3 and len(list(cache.iterdir())) == 1
    assert [sample["id"] for sample in samples(dataset)] == np.arange(12).repeat(3).tolist()


def flip_a_bit(path, offset):
    status, data = path.stat(), bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_damaged_frame_is_named_and_never_returned(robot_copy, capsys):
    dataset, shard = steps_of(robot_copy), support.shard_paths(robot_copy)[1]
    frame = support.read_examples(robot_copy)[5]["steps/observation/wrist_image"].bytes_list.value[2]
    flip_a_bit(shard, shard.read_bytes().index(frame) + len(frame) - 20)
    with pytest.raises(
        DataError, match=f"{shard.name}, episode 5: step 2, key steps/observation/wrist_image"
    ):
        dataset[17]
    assert dataset[16]["id"] == 5
    shard.touch()
    with pytest.raises(DataError, match="episode 5"):
        steps_of(robot_copy)
    assert main(["index-steps", str(robot_copy), "--on_error=skip", "--n_workers=1"]) == 0
    capsys.readouterr()
    assert len(steps_of(robot_copy)) == 33
    assert "leaves out 1 damaged episode: train[5]" in capsys.readouterr().err


def test_a_damaged_index_is_never_believed(robot, cache):
    packed = pickle.dumps(steps_of(robot, "val"))
    (index,) = cache.iterdir()
    flip_a_bit(index, 200)
    with pytest.raises(RldsModError, match=f"{index.name} is damaged. Delete it"):
        steps_of(robot, "val")[0]
    index.write_bytes(index.read_bytes()[:-9])
    assert steps_of(robot, "val")[0]["id"] == 12
    index.unlink()
    with pytest.raises(RldsModError, match="removed or replaced while it was in use"):
        pickle.loads(packed)


def test_a_cache_that_cannot_be_made_is_named(robot, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RldsModError, match=r"Cannot write to the cache folder .*RLDS_MOD_CACHE"):
        steps_of(robot, cache_dir=tmp_path / "file" / "cache")


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_need_few_open_files_and_follow_the_epoch(tmp_path, context):
    folder = support.write_robot(tmp_path, episodes=40, steps=1, shards=40)
    dataset = steps_of(folder, keys="wrist_image", mods="flip_images", augment=AUGMENT)
    loader = DataLoader(
        dataset,
        20,
        num_workers=1,
        multiprocessing_context=context,
        persistent_workers=True,
        worker_init_fn=allow_few_files,
    )
    for epoch in range(2):
        dataset.set_epoch(epoch)
        found = np.concatenate([batch["steps"]["observation"]["wrist_image"] for batch in loader])
        np.testing.assert_equal(found, [s["steps"]["observation"]["wrist_image"] for s in samples(dataset)])


def test_threads_may_share_a_dataset(robot):
    dataset = steps_of(robot, history=2, augment=AUGMENT)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(dataset.__getitem__, range(36))), samples(dataset))


def test_augmentation_follows_the_seed_the_sample_and_the_epoch(robot):
    def frames(number=0, epoch=0, seed=0):
        dataset = steps_of(robot, "val", keys="image", history=2, augment=AUGMENT, seed=seed)
        dataset.set_epoch(epoch)
        return dataset[number]["steps"]["observation"]["image"]

    first = frames()
    assert first.shape == (2, 32, 40, 3) and first.flags.writeable
    assert (first[0] == first[1]).all() and (first == frames()).all()
    for other in (frames(number=1), frames(epoch=1), frames(seed=1)):  # Each begins with the same frame.
        assert (first[0] != other[0]).any()


def test_depth_is_cropped_with_the_cameras_and_keeps_its_values(tmp_path):
    rows = np.arange(80, dtype=np.uint8).repeat(80).reshape(80, 80)
    observation = {"image": F.Image(shape=(80, 80, 3)), "depth": F.Tensor(shape=(80, 80), dtype=np.float32)}
    steps = [{"image": np.dstack([rows, rows.T, rows]), "depth": rows * np.float32(1000) + rows.T}] * 5
    folder = support.write_dataset(
        tmp_path, support.rlds_features(observation), {"train": [support.rlds_episode(0, steps)]}
    )
    corners = set()
    for sample in samples(steps_of(folder, augment=Augmentation(size=40, crop=0.25))):
        image, depth = (sample["steps"]["observation"][key] for key in ("image", "depth"))
        np.testing.assert_equal(depth, image[..., 0] * np.float32(1000) + image[..., 1])
        assert depth[-1, -1] - depth[0, 0] == 39_039
        corners.add(depth[0, 0])
    assert len(corners) == 5


def test_a_mixture_resumes_from_one_number_with_any_ranks(robot):
    parts = [steps_of(robot, split, keys=["id", "image"], augment=AUGMENT) for split in ("train", "val")]

    def drawn(**options):
        sampler = MixtureSampler(parts, [1, 3], seed=5, **options)
        return list(islice(DataLoader(sampler.dataset, None, sampler=sampler, collate_fn=dict), 60))

    whole = drawn()
    assert_same(drawn(start=20, stop=61, rank=1, world_size=4), whole[21::4])
    from_val = [sample["steps"]["observation"]["image"] for sample in whole if sample["id"] >= 12]
    assert 35 < len(from_val) < 55
    assert len({frame.tobytes() for frame in from_val}) == len(from_val)  # Of 9 samples, augmented anew.

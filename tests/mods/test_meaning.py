"""The rate, the names and the roles through mods and merges. Values are read back with stock TFDS."""

import io
import shlex

import numpy as np
import pytest
from PIL import Image

from rlds_dataset_mod import RldsModError, merge_datasets, modify_dataset
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.meaning import with_overrules, with_stored_meaning
from rlds_dataset_mod.episodes.pictures import as_picture
from rlds_dataset_mod.formats.tfds.features_json import schema_from_features
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeFilter, EpisodeMod, StepFilter, ValueMod
from tests.support import F, read_episodes, read_examples, read_json, write_dataset

JOINTS = {"pan": 1, "lift": 2, "grip": 3}
POSE = ["ee_x", "ee_roll", "ee_pitch", "ee_yaw"]
ACTIONS, STATE = "steps/actions", "steps/observation/state"
LABELS = np.kron(np.random.default_rng(0).integers(0, 2, (8, 8, 1)), np.full((9, 9, 3), 200)).astype(np.uint8)
FEATURES = F.FeaturesDict(
    {
        "steps": F.Dataset(
            {
                "actions": F.Tensor(shape=(3,), dtype=np.float32),
                "observation": {
                    "state": F.Tensor(shape=(4,), dtype=np.float32),
                    "semantic": F.Image(shape=(72, 72, 3), encoding_format="png"),
                },
                "next": {"reward": np.float32, "done": np.bool_},
                "task": F.Text(),
            }
        ),
        "is_success": np.bool_,
    }
)


def record(folder, joints=tuple(JOINTS), fps=30, robot="arm"):
    """Two episodes of four steps, of which the first succeeds. Each joint always has its value in JOINTS."""
    steps = [
        {
            "actions": np.float32([JOINTS.get(name, 0) for name in joints]),
            "observation": {"state": np.float32([t, 0.1, 0.2, 0.3]), "semantic": LABELS},
            "next": {"reward": t == 3, "done": t == 3},
            "task": "old",
        }
        for t in range(4)
    ]
    raw = write_dataset(
        folder, FEATURES, {"train": [{"steps": steps, "is_success": s} for s in (True, False)]}
    )
    names = [f"actions={':'.join(joints)}", f"state={':'.join(POSE)}"]
    return modify_dataset(raw, None, folder / "named", fps=fps, robot=robot, names=names, n_workers=1).path


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return record(tmp_path_factory.mktemp("arm"))


def meaning(folder):
    return read_json(f"{folder}/provenance.json")["meaning"]


def merge(tmp_path, *sources, mods=None):
    return merge_datasets(sources, tmp_path / "merged", "both", mods, n_workers=1)


def test_subsampling_divides_the_rate_and_carries_by_role(arm, modify, tmp_path):
    halved = modify(arm, "subsample_steps(2, carry=True), trim_idle")
    assert [step["next"] for step in read_episodes(halved)[0]["steps"]] == [
        {"reward": 0, "done": False},
        {"reward": 1, "done": True},
    ]
    merged = merge(tmp_path, halved, record(tmp_path, fps=15))
    assert meaning(merged.path) == {"fps": 15, "robot": "arm", "names": {ACTIONS: list(JOINTS), STATE: POSE}}
    assert not merged.warnings


def test_success_on_a_dropped_last_step_is_carried_or_warned_of(tmp_path, modify):
    step = {"action": F.Tensor(shape=(1,), dtype=np.float32), "success": np.bool_}
    episodes = [
        {"steps": [{"action": np.float32([min(t, 3)]), "success": t == at} for t in range(12)]}
        for at in (11, 10, None)
    ]
    source = write_dataset(tmp_path, {"steps": F.Dataset(step)}, {"train": episodes})
    (kept,) = read_episodes(modify(source, "trim_idle(margin=0, keys='action'), filter_success"))
    assert [step["success"] for step in kept["steps"]] == [False, False, False, True]
    summary = modify_dataset(source, None, tmp_path / "lost", "trim_steps(last=2)", n_workers=1)
    assert "dropped 1 terminal step," in summary.warnings[0]


@pytest.mark.parametrize(
    ("mods", "key", "names"),
    [
        ('concat_features(["actions[2]", "actions[:2]"], "actions")', ACTIONS, "grip pan lift"),
        ('concat_features(["actions[0]", 0, "reward"], "both")', "steps/both", "pan constant reward"),
        (
            'concat_features("actions[:2]", "goal"), concat_features(["goal", "actions[0]"], "both")',
            "steps/both",
            "goal.pan lift actions.pan",
        ),
        (
            'convert_rotation("state", 1, "euler_xyz", "axis_angle")',
            STATE,
            "ee_x ee_axis_angle_0 ee_axis_angle_1 ee_axis_angle_2",
        ),
        ('delta_actions("state[0]", [1])', ACTIONS, "pan delta_ee_x grip"),
        (
            'cast_features("actions", "float64"), map_gripper("negate"), rename_feature("actions", "cmd")',
            "steps/cmd",
            "pan lift grip",
        ),
    ],
)
def test_names_follow_the_values(arm, modify, mods, key, names):
    assert meaning(modify(arm, mods))["names"][key] == names.split()


def test_mods_find_their_keys_by_role_even_after_a_rename(arm, modify, tmp_path):
    (tmp_path / "labels.csv").write_text("old,new\nold,new text\n")
    pairs = {"task": "goal", "is_success": "ok", "semantic": "view", "actions": "cmd"}
    renamed = modify(arm, [f'rename_feature("{old}", "{new}")' for old, new in pairs.items()])
    mods = f'filter_success, relabel_language("{tmp_path}/labels.csv"), map_gripper("negate")'
    for source, names in ((arm, pairs.keys()), (renamed, pairs.values())):
        text, _, picture, action = names
        (example,) = read_examples(modify(source, [mods, "resize_and_jpeg_encode(64)"]))
        assert example[f"steps/{text}"].bytes_list.value[0] == b"new text"
        assert example[f"steps/{action}"].float_list.value[:3] == [1, 2, -3]
        frame = Image.open(io.BytesIO(example[f"steps/observation/{picture}"].bytes_list.value[0]))
        assert (frame.size, set(np.unique(frame))) == ((64, 64), {0, 200})


def test_a_stated_role_is_obeyed_and_stored(arm, modify):
    as_camera = modify(modify(arm, None, roles=["semantic=camera"]), "resize_and_jpeg_encode(64)")
    assert read_examples(as_camera)[0]["steps/observation/semantic"].bytes_list.value[0][:2] == b"\xff\xd8"
    as_depth = modify(arm, 'resize_and_jpeg_encode(64, roles={"semantic": "depth"})')
    assert meaning(as_depth)["roles"] == {"steps/observation/semantic": "depth"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            (name, "mask")
            for name in ("semantic", "instance_map", "wristLabels", "maskImage", "semseg", "seg")
        ),
        *((name, "depth") for name in ("wrist_depth", "depthmap", "disparity")),
        *((name, "colour") for name in ("image", "unlabelled", "segway_cam", "depth_cam_rgb", "depthai")),
    ],
)
def test_what_three_bytes_a_pixel_are_taken_for(name, content):
    assert as_picture(Leaf((name,), shape=(72, 72, 3), dtype=np.dtype("uint8"))).role == content


class Reverse(ValueMod):
    KEYS = "actions"

    def apply(self, value, leaf):
        return value[::-1]


class ReverseAndSaySo(Reverse):
    def output(self, leaf):
        return leaf.replace(names=leaf.names[::-1])


class Edit(EpisodeMod):
    def edit(self, episode):
        episode["actions"] = episode["actions"] * 2


class Odd(StepFilter):
    def keep_steps(self, episode):
        return np.arange(episode.num_steps) % 2 == 1


class OddAndSaySo(Odd):
    def prepare(self, schema):
        return schema.subsampled(2)


class KeepAll(EpisodeFilter):
    def keep(self, episode):
        return True


class Original(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        return ds


class OriginalThatKeeps(Original):
    KEEPS_RATE = KEEPS_NAMES = True


BOTH = {ACTIONS: list(JOINTS), STATE: POSE}


@pytest.mark.parametrize(
    ("mod", "expected", "cures"),
    [
        (Reverse, {"fps": 30, "names": {STATE: POSE}}, ["KEEPS_NAMES"]),
        (ReverseAndSaySo, {"fps": 30, "names": BOTH | {ACTIONS: ["grip", "lift", "pan"]}}, []),
        (Edit, {"fps": 30}, ["KEEPS_NAMES"]),
        (Odd, {"assumed_fps": 30, "names": BOTH}, ["KEEPS_RATE"]),
        (OddAndSaySo, {"fps": 15, "names": BOTH}, []),
        (KeepAll, {"fps": 30, "names": BOTH}, []),
        (Original, {"assumed_fps": 30}, ["KEEPS_RATE", "KEEPS_NAMES"]),
        (OriginalThatKeeps, {"fps": 30, "names": BOTH}, []),
    ],
)
def test_a_users_mod_leaves_nothing_stale(arm, tmp_path, mod, expected, cures):
    summary = modify_dataset(arm, None, tmp_path, [mod], n_workers=1)
    assert meaning(summary.path) == {"robot": "arm", **expected}
    assert len(summary.warnings) == len(cures)
    assert all(cure in warning for cure, warning in zip(cures, summary.warnings, strict=True))


def test_a_given_rate_needs_no_warning(arm, tmp_path):
    summary = modify_dataset(arm, None, tmp_path, [Odd], fps=15, n_workers=1)
    assert (meaning(summary.path)["fps"], summary.warnings) == (15, [])


def test_a_dataset_is_not_done_once_its_source_means_something_else(arm, tmp_path, modify):
    def halve(fps, **options):
        source = modify(arm, None, target_dir=tmp_path / "source", fps=fps, overwrite=True)
        return meaning(modify(source, "subsample_steps(2)", target_dir=tmp_path / "half", **options))["fps"]

    assert halve(10) == 5
    with pytest.raises(RldsModError, match="fps: was 10, now 20"):
        halve(20)
    assert halve(20, overwrite=True) == 10


def test_another_order_does_not_pass_unseen_where_the_names_are_dropped_or_overruled(arm, tmp_path):
    backwards = record(tmp_path, joints=("lift", "grip", "pan"))
    with pytest.raises(RldsModError, match="by beginning the mods with") as refusal:
        merge(tmp_path, arm, backwards, mods=[Edit])
    (cure,) = shlex.split(str(refusal.value).partition("--mods=")[2])
    assert merge(tmp_path, arm, backwards, mods=[cure, Edit]).episodes_out == 4
    renamed = modify_dataset(backwards, None, tmp_path / "new", names="actions=pan:lift:grip", n_workers=1)
    assert "moves no value" in renamed.warnings[0]


def test_another_order_is_refused_with_a_cure_that_works(arm, tmp_path):
    backwards = record(tmp_path, joints=("lift", "grip", "pan"))
    with pytest.raises(RldsModError, match="same dimensions in different orders") as refusal:
        merge(tmp_path, arm, backwards)
    (cure,) = shlex.split(str(refusal.value).partition("--mods=")[2])
    merged = merge(tmp_path, arm, backwards, mods=cure).path
    assert [list(e[ACTIONS].float_list.value) for e in read_examples(merged)] == [[1, 2, 3] * 4] * 4
    assert meaning(merged)["names"] == BOTH


def test_what_differs_in_a_merge_becomes_unknown(arm, tmp_path):
    summary = merge(tmp_path, arm, record(tmp_path, joints="abc", fps=29.97, robot="other"))
    assert meaning(summary.path) == {"names": {STATE: POSE}}
    for flag, warning in zip(("--names", "--fps", "--robot"), summary.warnings, strict=True):
        assert flag in warning


def test_an_alias_names_its_feature_until_that_is_renamed():
    schema = schema_from_features(FEATURES)
    schema = schema.replace(schema.leaf("semantic").replace(alias="observation.images.top"))
    for pattern in ("observation.images.top", "observation.images.*"):
        assert schema.leaf(pattern).key == "steps/observation/semantic"
    assert not schema.move(schema.leaf("semantic"), "steps/observation/view").match("observation.images.top")


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("names", "actions", "not a key with its names"),
        ("names", "actions=x:y", "2 names do not fit"),
        ("names", "actions=x:x:y", "a name of its own"),
        ("names", "action=x:y:z", "Did you mean actions"),
        ("roles", "task=instructions", "Did you mean instruction"),
        ("roles", "task=mask", "cannot be the mask"),
        ("roles", "next=success", "only one feature"),
    ],
)
def test_a_wrong_flag_is_explained(flag, text, message):
    with pytest.raises(RldsModError, match=f"--{flag}: .*{message}"):
        with_overrules(schema_from_features(FEATURES), **{flag: [text]})


@pytest.mark.parametrize(
    "stored", [[], {"fps": "30"}, {"fps": -1}, {"names": {ACTIONS: "xyz"}}, {"roles": []}]
)
def test_a_malformed_stored_meaning_is_refused(stored):
    with pytest.raises(RldsModError, match="damaged"):
        with_stored_meaning(schema_from_features(FEATURES), stored)


def test_a_lerobot_name_may_be_the_new_name_too(arm, modify):
    mods = [
        'rename_feature("observation.images.semantic", "observation.images.front")',
        'concat_features(["observation.state[2:]", "observation.state[:2]"], "observation.state")',
    ]
    features = read_json(modify(modify(arm, None, to="lerobot"), mods, to="same") / "meta/info.json")[
        "features"
    ]
    assert {key for key in features if "observation" in key} == {
        "observation.images.front",
        "observation.state",
    }
    assert features["observation.state"]["names"] == POSE[2:] + POSE[:2]


def test_meaning_survives_lerobot(arm, modify, tmp_path):
    exported = modify(arm, 'rename_feature("semantic", "view")', to="lerobot")
    halved = modify(exported, 'subsample_steps(2), crop_images((0, 0, 64, 64), "observation.images.view")')
    assert meaning(halved)["roles"] == {"steps/observation/view": "mask"}
    merged = merge(tmp_path, halved, modify(halved, "filter_success")).path
    info = read_json(modify(merged, None, to="lerobot") / "meta/info.json")
    assert (info["fps"], info["robot_type"]) == (15, "arm")
    assert info["features"]["observation.state"]["names"] == POSE
    view = info["features"]["observation.images.view"]
    assert (view["dtype"], view["shape"]) == ("image", [64, 64, 3])

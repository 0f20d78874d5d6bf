"""The mods for actions and state. Stock TFDS reads the results; loops and SciPy say what they should be."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.transform import Rotation

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.episodes.leaf import BFLOAT16, Leaf
from rlds_dataset_mod.episodes.vectors import cast
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.mods.builtin.rotation_forms import rotation_form
from tests.support import F, read_episodes, read_examples, write_dataset

GRIPPERS = [[0.5, 1, 0.7, 0.05, 0, 0.95, 0.3, 0.6], [0, -1, 0.1, 1, 0], [0.05], []]


def vector(width, dtype=np.float32, **keywords):
    return F.Tensor(shape=(width,), dtype=dtype, **keywords)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    random = np.random.default_rng(0)
    features = {
        "action": vector(7),
        "command": {"world": vector(3), "turn": vector(2, np.float16), "open": np.bool_, "mode": np.int64},
        "observation": {
            "state": vector(7),
            "fine": vector(2, np.float64, encoding="zlib"),
            "points": F.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes"),
            "note": F.Text(),
        },
        "is_last": np.bool_,
    }

    def step(number, gripper, is_last):
        return {
            "action": np.float32([*random.normal(size=5), 0.25, gripper]),
            "command": {
                "world": random.normal(size=3).astype(np.float32),
                "turn": random.normal(size=2).astype(np.float16),
                "open": number % 2 == 0,
                "mode": 2**40 + 1,
            },
            "observation": {
                "state": random.uniform(-1, 1, 7).astype(np.float32),
                "fine": 1e5 + random.normal(size=2),
                "points": random.normal(size=(number + 1, 2)),
                "note": "x",
            },
            "is_last": is_last,
        }

    episodes = [
        {"steps": [step(n, value, n == len(values) - 1) for n, value in enumerate(values)], "id": 300}
        for values in GRIPPERS
    ]
    return write_dataset(
        tmp_path_factory.mktemp("arm"), {"steps": F.Dataset(features), "id": np.int64}, {"train": episodes}
    )


def steps_of(folder):
    """For each episode with steps, each step feature as one array, by the last word of its key."""

    def flat(step):
        nested = [flat(value) if isinstance(value, dict) else {key: value} for key, value in step.items()]
        return {key: value for part in nested for key, value in part.items()}

    def stack(values):
        return np.stack(values) if len(set(map(np.shape, values))) == 1 else values

    episodes = [list(map(flat, episode["steps"])) for episode in read_episodes(folder)]
    return [{key: stack([s[key] for s in steps]) for key in steps[0]} for steps in episodes if steps]


@pytest.fixture(scope="module")
def before(arm):
    return steps_of(arm)


def assert_same(found, expected, dtype):
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, np.asarray(expected).astype(dtype))


def test_concat_joins_slices_numbers_and_a_dict_in_the_order_given(arm, before, modify, capsys):
    folder = modify(
        arm,
        """concat_features(["world", "turn[::-1]", 0, "open"], "command"),
        concat_features(["state[:6]", 0.5, "state[-1]"], "state"),
        concat_features(["fine", "action"], "observation/both", drop=True)""",
    )
    for old, new in zip(before, steps_of(folder), strict=True):
        zeros = np.zeros(len(old["open"]))
        assert new.keys() == {"command", "state", "both", "points", "note", "is_last"}
        assert_same(new["command"], np.c_[old["world"], old["turn"][:, ::-1], zeros, old["open"]], np.float32)
        assert_same(new["state"], np.insert(old["state"], 6, 0.5, axis=1), np.float32)
        assert_same(new["both"], np.c_[old["fine"], old["action"]], np.float64)
    warnings = capsys.readouterr().err
    assert "takes the place of steps/command/mode without" in warnings
    assert warnings.count("takes the place") == 1


def test_cast_changes_the_floats_of_a_dict_and_what_is_named(arm, before, modify):
    folder = modify(
        arm,
        'cast_features(["observation", "open"], "float32"), cast_features("mode", "float64"),'
        'cast_features("id", "int16"), cast_features("action", "bfloat16"), map_gripper("negate")',
    )
    for old, new in zip(before, steps_of(folder), strict=True):
        assert_same(new["fine"], old["fine"], np.float32)
        assert_same(new["points"][-1], old["points"][-1], np.float32)
        assert_same(new["open"], old["open"], np.float32)
        assert_same(new["mode"], old["mode"], np.float64)
        assert_same(new["action"], old["action"] * [1, 1, 1, 1, 1, 1, -1], tf.bfloat16.as_numpy_dtype)
    assert_same(read_episodes(folder)[0]["id"], 300, np.int16)


def test_a_cast_to_float32_gives_plain_values_that_dlimp_can_read(arm, before, modify):
    exact = modify(arm, 'concat_features("fine", "fine")')
    assert len(read_examples(exact)[0]["steps/observation/fine"].bytes_list.value) == 8
    stored = read_examples(modify(exact, 'cast_features("*", "float32")'))[0]["steps/observation/fine"]
    assert stored.float_list.value == before[0]["fine"].astype(np.float32).ravel().tolist()


def test_bfloat16_rounds_as_tensorflow_does():
    ties = np.uint32([0x3F808000, 0x3F818000, 0x7F800000, 0x80000000]).view(np.float32)
    values = np.r_[ties, np.random.default_rng(0).normal(size=1000).astype(np.float32)]
    assert (
        cast(values, Leaf(("a",), dtype=BFLOAT16)).tobytes() == tf.cast(values, tf.bfloat16).numpy().tobytes()
    )


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("invert", [1 - np.float32(values) for values in GRIPPERS[:3]]),
        ("negate", [-np.float32(values) for values in GRIPPERS[:3]]),
        ("clip", [GRIPPERS[0], [0, 0, 0.1, 1, 0], [0.05]]),
        ("binarize", [[1, 1, 0, 0, 0, 0.6, 0.6, 0.6], [0, 0, 1, 1, 0], [0.05]]),
        ("relative_to_absolute", [[0] * 8, [0, 1, 1, 0, 0], [1]]),
    ],
)
def test_gripper_operations(arm, before, modify, capsys, op, expected):
    found = steps_of(modify(arm, f"map_gripper('{op}')"))
    for old, new, gripper in zip(before, found, expected, strict=True):
        assert_same(new["action"], np.c_[old["action"][:, :6], gripper], np.float32)
    assert ("negative in 1 episode" in capsys.readouterr().err) == (op == "invert")


@pytest.mark.parametrize(
    ("arguments", "dims", "of_state"),
    [('"state", ":6"', slice(6), slice(6)), ('"state[4:6]", [1, 0]', [1, 0], [4, 5])],
)
def test_delta_actions(arm, before, modify, arguments, dims, of_state):
    for old, new in zip(before[:2], steps_of(modify(arm, f"delta_actions({arguments})")), strict=True):
        expected = old["action"][:-1].copy()
        expected[:, dims] = (old["state"][1:] - old["state"][:-1])[:, of_state]
        assert_same(new["action"], expected, np.float32)
        assert_same(new["state"], old["state"][:-1], np.float32)
        assert new["is_last"].tolist() == [False] * (len(expected) - 1) + [True]


EULER = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
SCIPY_FORMS = {
    "quat_xyzw": lambda r: r.as_quat(canonical=True),
    "quat_wxyz": lambda r: np.roll(r.as_quat(canonical=True), 1, axis=1),
    "axis_angle": lambda r: r.as_rotvec(),
    "6d_rows": lambda r: r.as_matrix()[:, :2].reshape(-1, 6),
    "6d_columns": lambda r: r.as_matrix().transpose(0, 2, 1)[:, :2].reshape(-1, 6),
    **{f"euler_{axes}": lambda r, axes=axes: r.as_euler(axes) for axes in EULER + [a.upper() for a in EULER]},
}


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("name", SCIPY_FORMS)
def test_rotation_forms_equal_scipys(name):
    form, as_scipy = rotation_form(name), SCIPY_FORMS[name]
    usual = Rotation.from_quat(np.random.default_rng(0).normal(size=(200, 4)))
    np.testing.assert_allclose(
        form.from_quaternions(usual.as_quat(canonical=True)), as_scipy(usual), atol=1e-9
    )
    # Half turns and gimbal lock have several right spellings, so there the rotations are compared.
    axes = name[6:] if name.startswith("euler") else "xyz"
    locked = Rotation.from_euler(axes, [[0.3, middle, 1.1] for middle in (0, np.pi / 2, -np.pi / 2, np.pi)])
    rotations = Rotation.concatenate([usual, locked, Rotation.create_group("O")])
    for values in (as_scipy(rotations), form.from_quaternions(rotations.as_quat(canonical=True))):
        assert (Rotation.from_quat(form.to_quaternions(values)) * rotations.inv()).magnitude().max() < 1e-6


def test_convert_rotation_changes_the_width_and_nothing_around_it(arm, before, modify, capsys):
    mods = """convert_rotation("state", 3, "euler_xyz", "6d_rows"),
        convert_rotation("state", 3, "6d_rows", "quat_wxyz"),
        convert_rotation("action", 0, "quat_xyzw", "axis_angle")"""
    for old, new in zip(before, steps_of(modify(arm, mods)), strict=True):
        state, action = old["state"], old["action"]
        quaternions = SCIPY_FORMS["quat_wxyz"](Rotation.from_euler("xyz", state[:, 3:6]))
        np.testing.assert_allclose(new["state"], np.c_[state[:, :3], quaternions, state[:, 6]], atol=1e-6)
        vectors = Rotation.from_quat(action[:, :4]).as_rotvec()
        np.testing.assert_allclose(new["action"], np.c_[vectors, action[:, 4:]], atol=1e-6)
    warnings = capsys.readouterr().err
    assert (
        "steps/action has rotations that are not of unit length" in warnings and "state has" not in warnings
    )


def describe(rows):
    rows = np.asarray(rows, np.float64)
    lists = {"mean": rows.mean(0), "std": rows.std(0), "min": rows.min(0), "max": rows.max(0)}
    lists |= {"q01": np.quantile(rows, 0.2, axis=0), "q99": np.quantile(rows, 0.8, axis=0)}
    return {name: values.tolist() for name, values in lists.items()}


@pytest.mark.parametrize(
    ("method", "names"), [("mean_std", "mean std"), ("min_max", "min max"), ("quantile", "q01 q99")]
)
def test_normalize(arm, before, modify, tmp_path, method, names):
    def joined(episodes, *keys):
        return np.vstack([np.hstack([episode[key] for key in keys]) for episode in episodes]).astype(float)

    keys = {"action": ["action"], "proprio": ["state", "fine"]}
    statistics = {section: describe(joined(before, *parts)) for section, parts in keys.items()}
    statistics["action"] |= {"mask": [True] * 6 + [False]}
    (tmp_path / "s.json").write_text(json.dumps({"arm": statistics}))
    found = steps_of(modify(arm, f"normalize(['state', 'action', 'fine'], '{tmp_path}/s.json', '{method}')"))
    for section, parts in keys.items():
        rows, (a, b) = joined(before, *parts), (np.array(statistics[section][name]) for name in names.split())
        with np.errstate(invalid="ignore"):
            expected = (
                (rows - a) / b if method == "mean_std" else np.clip(2 * (rows - a) / (b - a) - 1, -1, 1)
            )
        if section == "action":
            expected[:, 5], expected[:, 6] = 0, rows[:, 6]
        np.testing.assert_allclose(joined(found, *parts), expected, atol=1e-6)


def test_normalize_leaves_other_dims_and_an_edited_file_is_another_job(arm, before, tmp_path):
    def run(mean):
        (tmp_path / "s.json").write_text(json.dumps({"action": {"mean": [mean] * 7, "std": [2] * 7}}))
        mods = f"normalize('action', '{tmp_path}/s.json', 'mean_std', dims=':2')"
        return modify_dataset(arm, target_dir=tmp_path / "out", mods=mods, n_workers=1)

    old = before[0]["action"]
    np.testing.assert_allclose(
        steps_of(run(1).path)[0]["action"], np.c_[(old[:, :2] - 1) / 2, old[:, 2:]], 1e-6
    )
    assert run(1).status == "already_done"
    with pytest.raises(RldsModError, match="input file"):
        run(3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is not valid JSON"),
        ("[]", "no statistics under 'action'"),
        ('{"action": {"mean": [0]}}', "lacks min or max"),
        ('{"action": {"min": [0], "max": [1]}}', "has 1 numbers in action.min, but there are 7"),
        ('{"action": {"min": [NaN], "max": [1]}}', "not a list of finite numbers"),
        (json.dumps({"action": describe(np.zeros((1, 7)))}), "action is all zeros"),
    ],
)
def test_an_unusable_statistics_file_is_named(arm, modify, tmp_path, content, cause):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(RldsModError, match=rf"s\.json.*{cause}"):
        modify(arm, f"normalize('action', '{tmp_path}/s.json', 'min_max')")


def test_add_constant_in_workers(arm, modify):
    mods = """add_constant("meta/robot", "wídow"), add_constant("steps/task", "wave"), add_constant("fps", 5),
        add_constant("observation/matrix", [[1, 0.5], [0, 1]]), add_constant("ok", True)"""
    folder = modify(arm, mods, n_workers=2)
    episode = read_episodes(folder)[1]
    assert episode["meta"]["robot"].decode() == "wídow"
    assert_same(episode["fps"], 5, np.int64)
    assert_same(episode["ok"], True, np.bool_)
    assert [step["task"] for step in episode["steps"]] == [b"wave"] * 5
    assert_same(episode["steps"][4]["observation"]["matrix"], [[1, 0.5], [0, 1]], np.float32)
    assert read_examples(folder)[1]["steps/action"] == read_examples(arm)[1]["steps/action"]


@pytest.mark.parametrize(
    ("mods", "cause"),
    [
        (
            'concat_features(["state[:8]"], "a")',
            "does not fit steps/observation/state, whose indexes are 0 to 6",
        ),
        ('concat_features(["command"], "a")', "names several features"),
        ('concat_features(["state"], "action")', "already a feature steps/action"),
        ('concat_features(["note"], "a")', "not a fixed number of numbers"),
        ('concat_features(["world", "mode"], "a")', "holds 1099511627777, which float32 would round"),
        ('cast_features("fine", "float16")', "cannot hold .* as float16"),
        ('cast_features("id", "uint8")', "cannot hold 300 as uint8"),
        ('cast_features("action", "int32")', "cannot hold .* as int32"),
        ('cast_features("note", "int32")', "only plain tensors of numbers"),
        ('map_gripper("invert", index=7)', "does not fit steps/action"),
        ('map_gripper("invert", key="open")', "put cast_features"),
        ('delta_actions("state[:3]", ":6")', "has 3 elements, but dims has 6"),
        ('delta_actions("fine", ":6")', "does not fit steps/observation/fine"),
        ('convert_rotation("state", 5, "euler_xyz", "axis_angle")', "3 elements of euler_xyz from index 5"),
        ('convert_rotation("state", 3, "euler_xxz", "axis_angle")', "does not say which form"),
        (
            'concat_features([0, 0, 0, 0, "fine"], "a"), convert_rotation("a", 0, "quat_xyzw", "axis_angle")',
            "step 0 of steps/a holds .*no rotation",
        ),
        ('add_constant("id", 1)', "already a feature id"),
        ('add_constant("a", [1, "b"])', "must be a text or a number"),
        ('add_constant("a", 1e40)', "cannot hold 1e\\+40 as float32"),
    ],
)
def test_refusals_name_their_cause_and_are_never_skipped_as_damage(arm, modify, mods, cause):
    with pytest.raises(RldsModError, match=cause) as refusal:
        modify(arm, mods, on_error="skip")
    assert not isinstance(refusal.value, DataError) and "Traceback" not in str(refusal.value)

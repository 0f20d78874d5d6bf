"""What OpenVLA's loader does, in plain loops over stock TFDS and TensorFlow, for use without a checkout.

It shares no code with the package. `test_checkouts.py` holds the package to the real loaders as well.
"""

import itertools
from types import SimpleNamespace

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds


def make_interleaved_dataset(
    oft,
    dataset_kwargs_list,
    sample_weights=None,
    *,
    train,
    traj_transform_kwargs,
    frame_transform_kwargs,
    balance_weights=False,
    **_,
):
    """The stream is the first dataset's, in order."""
    statistics = {kwargs["name"]: _statistics(kwargs) for kwargs in dataset_kwargs_list}
    sizes = [int(one["num_transitions"]) for one in statistics.values()]
    given = sample_weights or [1.0] * len(sizes)
    weights = [weight * (size if balance_weights else 1) for weight, size in zip(given, sizes, strict=True)]
    shares = np.array(weights) / sum(weights)
    length = int(max(size / share for size, share, one in zip(sizes, shares, given, strict=True) if one == 1))
    first = dataset_kwargs_list[0]

    def stream():
        split = "train" if train else "val"
        if not oft and "val" not in _builder(first).info.splits:
            split = "train[:95%]" if train else "train[95%:]"
        keep = first.get("dataset_frame_transform_kwargs", {}).get("chunk_filter_fn", lambda sample: True)
        for _ in itertools.count():
            for steps in _episodes(first, split):
                _normalize(steps, statistics[first["name"]], first["action_proprio_normalization_type"])
                for sample in filter(keep, _samples(oft, steps, first, **traj_transform_kwargs)):
                    yield _with_frames(sample, frame_transform_kwargs)

    return SimpleNamespace(as_numpy_iterator=stream, sample_weights=shares), length, statistics


def _builder(kwargs):
    return tfds.builder(kwargs["name"], data_dir=kwargs["data_dir"])


_read = {}


def _stored(kwargs, split):
    if (key := (kwargs["data_dir"], kwargs["name"], split)) not in _read:
        decoders = {"steps": tfds.decode.SkipDecoding()}
        _read[key] = list(_builder(kwargs).as_dataset(split=split, decoders=decoders))
    return _read[key]


def _episodes(kwargs, split):
    for episode in _stored(kwargs, split):
        episode = tf.nest.map_structure(tf.identity, episode)
        given = episode.pop("steps")
        count = len(tf.nest.flatten(given)[0])
        given["traj_metadata"] = tf.nest.map_structure(lambda value, n=count: tf.repeat(value, n), episode)
        result = tf.nest.map_structure(lambda value: value.numpy(), kwargs["standardize_fn"](given))
        seen, count = result["observation"], len(result["action"])
        steps = {"action": result["action"].astype(np.float32), "timestep": np.arange(count, dtype=np.int32)}
        steps["language_instruction"] = result[kwargs["language_key"]]
        for kind in ("image", "depth"):
            for name, key in kwargs.get(f"{kind}_obs_keys", {}).items():
                steps[f"{kind}_{name}"] = seen[key] if key else np.full(count, b"", object)
        if keys := kwargs.get("state_obs_keys"):
            parts = [seen[key] if key else np.zeros((count, 1)) for key in keys]
            steps["proprio"] = np.hstack(parts).astype(np.float32)
        yield steps


def _statistics(kwargs):
    episodes = list(_episodes(kwargs, "all"))
    result = {"num_trajectories": np.array(len(episodes))}
    for key in ("action", "proprio"):
        values = np.vstack([steps.get(key, 0 * steps["action"]) for steps in episodes]).astype(float)
        result[key] = {name: getattr(values, name)(0) for name in ("mean", "std", "min", "max")}
        result[key]["q01"], result[key]["q99"] = np.percentile(values, [1, 99], axis=0)
    if "action_normalization_mask" in kwargs:
        result["action"]["mask"] = np.array(kwargs["action_normalization_mask"])
    return result | {"num_transitions": np.array(len(values))}


def _normalize(steps, statistics, kind):
    for key in steps.keys() & {"action", "proprio"}:
        for place, column in enumerate(steps[key].T):
            of = SimpleNamespace(**{name: values[place] for name, values in statistics[key].items()})
            low, high = (of.q01, of.q99) if kind == "bounds_q99" else (of.min, of.max)
            if kind != "normal" and of.min == of.max:
                column[:] = 0
            elif getattr(of, "mask", True):
                bounded = np.interp(column, [low, high + 1e-8], [-1, 1])
                column[:] = (column - of.mean) / (of.std + 1e-8) if kind == "normal" else bounded


def _samples(
    oft,
    steps,
    kwargs,
    window_size=1,
    future_action_window_size=0,
    goal_relabeling_strategy=None,
    skip_unlabeled=False,
    max_action=np.inf,
    max_proprio=np.inf,
):
    actions, texts = steps.pop("action"), steps.pop("language_instruction")
    if skip_unlabeled and not any(texts):
        return
    if np.abs(actions).max() > max_action or np.abs(steps.get("proprio", 0)).max() > max_proprio:
        return
    count, is_absolute = len(actions), np.array(kwargs["absolute_action_mask"])
    is_real = {key: v != b"" if v.dtype == object else np.ones(count, bool) for key, v in steps.items()}
    steps = steps | {"pad_mask_dict": is_real}
    for step in range(count - (future_action_window_size if oft else 0)):
        past = np.arange(step - window_size + 1, step + 1)
        task, goal = {"pad_mask_dict": {}}, count - 1
        if goal_relabeling_strategy:
            goal = np.random.randint(min(step + 1, goal), count)
            task = _take(steps, goal)
        task["language_instruction"] = texts[step]
        task["pad_mask_dict"]["language_instruction"] = np.bool_(texts[step] != b"")
        chunk = [
            actions[max(t, 0)] if oft or t <= goal else actions[goal] * is_absolute
            for t in range(past[0], step + future_action_window_size + 1)
        ]
        yield {
            "observation": _take(steps, past.clip(0)) | {"pad_mask": past >= 0},
            "task": task,
            "action": np.array(chunk),
            "dataset_name": kwargs["name"].encode(),
            "absolute_action_mask": is_absolute,
        }


def _take(tree, rows):
    return tf.nest.map_structure(lambda values: values[rows], tree)


def _with_frames(sample, settings):
    for key in [key for key in sample["observation"] if key.startswith(("image_", "depth_"))]:
        sample["observation"][key] = np.stack(
            [_frame(key, one, settings) for one in sample["observation"][key]]
        )
        if key in sample["task"]:
            sample["task"][key] = _frame(key, sample["task"][key], settings)
    return sample


def _frame(key, stored, settings):
    is_depth = key.startswith("depth_")
    size = settings["depth_resize_size"].get(key[6:]) if is_depth else settings["resize_size"]
    if isinstance(stored, bytes):
        if not stored:
            return np.zeros((*(size or (1, 1)), 1), "f4") if is_depth else np.zeros((*size, 3), np.uint8)
        stored = tf.io.decode_image(stored, dtype=tf.float32 if is_depth else tf.uint8)
        stored = stored[..., 0] if is_depth else stored
    if is_depth:
        return np.array(tf.image.resize(stored, size, antialias=True) if size else stored)
    return tf.image.resize(stored, size, "lanczos3", antialias=True).numpy().round().clip(0, 255).astype("u1")

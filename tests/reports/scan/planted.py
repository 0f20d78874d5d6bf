"""A dataset, written by stock TFDS, with one fault planted in each of several episodes."""

import copy

import numpy as np

from tests.support import F, photo, shard_paths, write_dataset

SIZE = (24, 32)
MARKUP = '=1+1, "<img src=x onerror=alert(1)>" \x1b[31m; idle: ünï'
FEATURES = {
    "steps": F.Dataset(
        {
            "observation": {
                "image": F.Image(shape=(*SIZE, 3), encoding_format="jpeg"),
                "wrist": F.Image(shape=(*SIZE, 3), encoding_format="png"),
                "depth": F.Tensor(shape=SIZE, dtype=np.float32),
                "state": F.Tensor(shape=(3,), dtype=np.float32),
                "<b>force": F.Tensor(shape=(2,), dtype=np.float32, encoding="zlib"),
            },
            "action": F.Tensor(shape=(4,), dtype=np.float32),
            "language_instruction": F.Text(),
            "is_first": np.bool_,
            "is_last": np.bool_,
        }
    ),
    "id": np.int64,
    "success": np.bool_,
}
# By split and index, the start of what the table must say. Every other episode is sound.
EXPECTED = {
    ("train", 1): "not_finite in action at step 5: it holds nan",
    ("train", 2): "not_finite in observation/<b>force at step 2: it holds -inf (the first of 2 such steps)",
    ("train", 3): "empty: it has no steps",
    ("train", 4): "length_outlier: it has 90 steps",
    ("train", 5): "length_outlier: it has 2 steps",
    ("train", 6): "no_instruction in language_instruction: it is blank",
    ("train", 7): "idle in action at step 0: it never changes",
    ("train", 8): "idle in action at step 1: 15 of 16 steps are idle",
    ("train", 9): "action_outlier in action at step 7: dimension 2 is -3,",
    ("train", 10): "blank_camera in observation/wrist at step 0: every frame is one colour",
    ("train", 11): "frozen_camera in observation/image at step 4: the same frame for 12 steps",
    ("train", 12): "duplicate: it equals train episode 0",
    ("train", 13): "bad_flags in is_first at step 3: it is true",
    ("train", 14): "bad_flags in is_last at step 15: it is false",
    ("train", 19): "damaged: record 9 at offset",
    ("val", 1): "duplicate: it equals train episode 15",
}


def sound_episode(number, steps=16):
    random = np.random.default_rng(number)
    moves = random.normal(0, 0.02, (steps, 3))
    depth = random.uniform(1, 2, (steps, *SIZE)).astype(np.float32)
    depth[:, 0, 0] = np.nan  # A hole, which is no fault.
    return {
        "id": number,
        "success": number % 3 != 2,
        "steps": [
            {
                "observation": {
                    "image": photo(*SIZE, 1000 * number + 2 * t),
                    "wrist": photo(*SIZE, 1000 * number + 2 * t + 1),
                    "depth": depth[t],
                    "state": moves[:t].sum(axis=0).astype(np.float32),
                    "<b>force": random.normal(size=2).astype(np.float32),
                },
                "action": np.float32([*moves[t], t > steps // 2]),
                "language_instruction": ("open the drawer", "stack the cups")[number % 2],
                "is_first": t == 0,
                "is_last": t == steps - 1,
            }
            for t in range(steps)
        ],
    }


def write_planted(data_dir):
    lengths = {3: 0, 4: 90, 5: 2, 16: 12, 17: 22}
    train = [sound_episode(number, lengths.get(number, 16)) for number in range(20)]
    steps = [episode["steps"] for episode in train]
    steps[1][5]["action"][1] = np.nan
    steps[2][2]["observation"]["<b>force"][1] = steps[2][9]["observation"]["<b>force"][0] = -np.inf
    steps[9][7]["action"][2] = -3
    steps[13][3]["is_first"], steps[14][15]["is_last"] = True, False
    for t in range(16):
        steps[6][t]["language_instruction"] = " "
        steps[7][t]["action"] = np.float32([0.01, 0, 0, 1])
        steps[8][t]["action"] = np.float32([0.02 * (t == 0), 0, 0, 1])
        steps[10][t]["observation"]["wrist"] = np.full((*SIZE, 3), (0, 135, 0), np.uint8)
        steps[11][t]["observation"]["image"] = steps[11][min(t, 4)]["observation"]["image"]
        # Sound: a camera at a third of the controller's rate, and one that starts in the dark.
        steps[15][t]["observation"]["image"] = steps[15][t - t % 3]["observation"]["image"]
        steps[15][t]["observation"]["wrist"] *= t > 1
        steps[18][t]["language_instruction"] = MARKUP
    for step in steps[17][10:]:  # Sound: the robot has finished, so nothing in the picture changes.
        step["observation"], step["action"] = steps[17][9]["observation"], np.float32([0, 0, 0, 1])
    train[12] = {**copy.deepcopy(train[0]), "id": 12}
    val = [sound_episode(20), {**train[15], "id": 21}]
    folder = write_dataset(data_dir, FEATURES, {"train": train, "val": val}, shards=2)
    last_shard = shard_paths(folder)[-1]
    content = bytearray(last_shard.read_bytes())
    content[-100] ^= 1
    last_shard.write_bytes(content)
    return folder

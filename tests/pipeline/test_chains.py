"""Seeded chains of sources, mods, merges and sinks, against a plain model of values, rate, names and ids.

Results are read back with stock TFDS, or from LeRobot's parquet files and info.json.
"""

import dataclasses
import json
import random
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest

from rlds_dataset_mod import RldsModError, convert_dataset, merge_datasets, open_dataset
from tests.support import F, read_examples, write_dataset

JOINTS = ["pan", "lift", "grip"]
SINKS = ["rlds", "lerobot", "lerobot-v2.1"]


@dataclasses.dataclass
class Model:
    path: Path
    kind: str
    actions: list  # For each episode, steps by dimensions. Every value is different.
    ids: list
    fps: float | None = None
    names: list | None = None
    robot: str | None = None


def record(folder, kind, first):
    actions = [np.arange(36, dtype=np.float32).reshape(12, 3) + 100 * (first + n) for n in range(4)]
    if kind == "hdf5":
        folder.mkdir()
        for number, action in enumerate(actions):
            with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
                file["action"], file["observations/qpos"] = action, action
        meaning = {"instruction": "wave"}
    else:
        vector = F.Tensor(shape=(3,), dtype=np.float32)
        features = {"steps": F.Dataset({"action": vector, "language_instruction": F.Text()})}
        episodes = [
            {"steps": [{"action": a, "language_instruction": "wave"} for a in action]} for action in actions
        ]
        folder, meaning = write_dataset(folder, features, {"train": episodes}, shards=2), {}
    ids = [episode.id for episode in open_dataset(folder)["train"]]
    assert len(set(ids)) == 4
    meaning |= {
        "fps": 24,
        "robot": "arm",
        "names": f"action={':'.join(JOINTS)}",
        "output_name": f"day{first}",
    }
    to = "rlds" if kind == "hdf5" else kind
    mods = "drop_features('observation')" if kind == "hdf5" else None
    path = convert_dataset(
        folder, folder.parent / f"stated{first}", to, mods, n_workers=1, quiet=True, **meaning
    ).path
    return Model(Path(path), to, actions, ids, 24, JOINTS, "arm")


def random_mod(model, rng):
    """Changes the model, and returns the mod that should do the same."""
    kind = rng.choice(["subsample", "reorder", "trim", "limit", "none"])
    if kind == "subsample" and min(map(len, model.actions)) > 3:
        model.actions, model.fps = [a[::2] for a in model.actions], model.fps and model.fps / 2
        return ["subsample_steps(2)"]
    if kind == "reorder":
        order = rng.sample(range(3), 3)
        model.actions = [a[:, order] for a in model.actions]
        model.names = [model.names[position] for position in order]
        return [f"concat_features(keys={[f'action[{position}]' for position in order]}, new='action')"]
    if kind == "trim" and min(map(len, model.actions)) > 3:
        model.actions = [a[1:] for a in model.actions]
        return ["trim_steps(1)"]
    if kind == "limit" and len(model.ids) > 2:
        model.actions, model.ids = model.actions[:-1], model.ids[:-1]
        return [f"limit_episodes({len(model.ids)})"]
    return []


def read_back(path, kind):
    if kind == "rlds":
        actions = [np.reshape(e["steps/action"].float_list.value, (-1, 3)) for e in read_examples(path)]
        meaning = json.loads((path / "provenance.json").read_text())["meaning"]
        return actions, meaning.get("fps"), meaning["names"]["steps/action"], meaning["robot"]
    info = json.loads((path / "meta" / "info.json").read_text())
    assert info["codebase_version"] == ("v3.0" if kind == "lerobot" else "v2.1")
    rows = [
        row
        for file in sorted(path.glob("data/*/*.parquet"))
        for row in pyarrow.parquet.read_table(file).to_pylist()
    ]
    actions = [
        np.array([r["action"] for r in rows if r["episode_index"] == n])
        for n in range(info["total_episodes"])
    ]
    return actions, info["fps"], info["features"]["action"]["names"], info["robot_type"]


def check(model, is_shuffled):
    actions, *meaning = read_back(model.path, model.kind)
    assert meaning == [model.fps, model.names, model.robot]
    ids = [episode.id for episode in open_dataset(model.path)["train"]]
    assert (sorted(ids) == sorted(model.ids)) if is_shuffled else (ids == model.ids)
    expected = dict(zip(model.ids, model.actions, strict=True))
    for found, values in zip(ids, actions, strict=True):
        np.testing.assert_array_equal(values, expected[found])
    model.ids, model.actions = ids, actions


def run(sources, result, target, rng, first_mods=()):
    """Writes `result`, the model of the joined `sources`, through random mods into a random sink."""
    mods = [*first_mods, *random_mod(result, rng), *random_mod(result, rng)]
    kinds = {source.kind for source in sources}
    to = rng.choice(SINKS + ["same"] * (len(kinds) == 1))
    options = {"shuffle": rng.random() < 0.4, "n_workers": 1, "quiet": True, "keep_common": True}
    paths = [source.path for source in sources]
    if result.fps is None and (to if to != "same" else sources[0].kind) != "rlds":
        with pytest.raises(RldsModError, match="--fps"):
            merge_datasets(paths, target, "made", mods, to=to, **options)
        to = "rlds"
    if len(sources) > 1:
        summary = merge_datasets(paths, target, "made", mods, to=to, **options)
    else:
        del options["keep_common"]
        summary = convert_dataset(paths[0], target, to, mods, **options)
    result.path, result.kind = Path(summary.path), kinds.pop() if to == "same" else to
    check(result, options["shuffle"])
    return result


@pytest.mark.parametrize("seed", range(16))
def test_a_chain_keeps_values_rate_names_and_ids(seed, tmp_path):
    rng = random.Random(seed)
    sources = [record(tmp_path / f"raw{n}", rng.choice([*SINKS, "hdf5"]), 10 * n) for n in range(2)]
    for number, source in enumerate(sources):
        check(source, is_shuffled=False)
        sources[number] = run([source], dataclasses.replace(source), tmp_path / f"own{number}", rng)
    first, second = sources
    cure = []
    if first.names != second.names:
        with pytest.raises(RldsModError, match="reorder_dimensions"):
            merge_datasets([first.path, second.path], tmp_path / "no", "made", keep_common=True, dry_run=True)
        cure = [f"reorder_dimensions('action', names={first.names})"]
        second.actions = [a[:, [second.names.index(name) for name in first.names]] for a in second.actions]
    fps = first.fps if first.fps == second.fps else None
    joined = dataclasses.replace(
        first, actions=first.actions + second.actions, ids=first.ids + second.ids, fps=fps
    )
    merged = run(sources, joined, tmp_path / "merged", rng, cure)
    run([merged], dataclasses.replace(merged), tmp_path / "back", rng)

"""A small drawn dataset to try things on: an arm reaches for a red block.

Like several real datasets, it stores its wrist camera as BGR.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image, ImageDraw

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.run import run_job
from rlds_dataset_mod.episodes.leaf import Level, Node
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.registry import rlds_sink
from rlds_dataset_mod.formats.source import DatasetName, Span
from rlds_dataset_mod.jobs.generator_recipe import GeneratorRecipe
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.storage import PathLike, locate

DEMO_NAME = "demo"
_EPISODES = {"train": 12, "val": 3}
_HEIGHT, _WIDTH, _HORIZON = 360, 480, 130


def write_demo(data_dir: PathLike) -> None:
    schema = _schema()
    name = DatasetName(DEMO_NAME, None, "1.0.0")
    info = {"name": DEMO_NAME, "version": "1.0.0", "description": "A drawn arm reaches for a red block."}
    job = Job(
        target=name.under(locate(data_dir)),
        sink=rlds_sink(name, info, schema),
        splits=list(_EPISODES),
        identity={"demo": 1},
        spans=[Span(split, 0, count) for split, count in _EPISODES.items()],
        recipe=Shippable(GeneratorRecipe(_episodes, schema), [_episodes]),
    )
    run_job(job, Options(n_workers=1), Console())


def _schema() -> Schema:
    schema = Schema([Node(()), Node(("steps",), (Level(1, is_dataset=True),))])
    tensors: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
        "success": ((), bool),
        "episode_metadata/file_path": ((), str),
        "steps/action": ((7,), np.float32),
        "steps/reward": ((), np.float32),
        "steps/language_instruction": ((), str),
        "steps/observation/state": ((7,), np.float32),
        **{f"steps/{flag}": ((), bool) for flag in ("is_first", "is_last", "is_terminal")},
    }
    for key, (shape, dtype) in tensors.items():
        schema = schema.add(key, shape, dtype)
    for name, channels, dtype in (("image", 3, "uint8"), ("wrist_image", 3, "uint8"), ("depth", 1, "uint16")):
        schema = schema.add(f"steps/observation/{name}", (_HEIGHT, _WIDTH, channels), dtype, kind="image")
    return schema


def _episodes(split: str) -> Iterator[dict[str, object]]:
    name = split.partition("[")[0]
    for index in range(_EPISODES[name]):
        random = np.random.default_rng([len(name), index])
        succeeds = index % 3 != 2
        start, block = random.uniform((60, 40), (420, 90)), random.uniform((110, 200), (370, 300))
        goal = np.add(block, (0, -30) if succeeds else (70, -50))
        path = np.linspace(start, goal, random.integers(8, 14))
        states = np.pad(path / _WIDTH, ((0, 0), (0, 5))).astype(np.float32)
        is_last = np.arange(len(path)) == len(path) - 1
        cameras = zip(*(_draw(gripper, block) for gripper in path), strict=True)
        yield {
            "success": succeeds,
            "episode_metadata": {"file_path": f"{name}/{'success' if succeeds else 'failure'}/{index}.h5"},
            "steps": {
                "action": np.diff(states, axis=0, append=states[-1:]),
                "reward": (is_last & succeeds).astype(np.float32),
                "language_instruction": ["pick up the red block"] * len(path),
                "observation": {
                    "state": states,
                    **dict(zip(("image", "wrist_image", "depth"), cameras, strict=True)),
                },
                "is_first": is_last[::-1],
                "is_last": is_last,
                "is_terminal": is_last & succeeds,
            },
        }


def _draw(gripper: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = np.broadcast_to(np.arange(_HEIGHT)[:, None], (_HEIGHT, _WIDTH))
    shade = 0.75 + 0.25 * rows[..., None] / _HEIGHT
    colour = Image.fromarray(
        (np.where(rows[..., None] < _HORIZON, (190, 215, 240), (222, 178, 120)) * shade).astype(np.uint8)
    )
    depth = Image.fromarray((1500 - 3 * np.maximum(rows - _HORIZON, 0)).astype(np.int32))
    (x, y), (block_x, block_y) = gripper, block
    shapes = [  # A box, its colour, and its distance in millimetres.
        ((block_x - 22, block_y - 22, block_x + 22, block_y + 22), (215, 40, 35), 800),
        ((x - 12, 0, x + 12, y - 14), (235, 235, 235), 620),
        ((x - 34, y - 16, x + 34, y), (60, 62, 70), 600),
        *(((x + side - 4, y, x + side + 4, y + 34), (60, 62, 70), 600) for side in (-30, 30)),
    ]
    for box, fill, distance in shapes:
        ImageDraw.Draw(colour).rounded_rectangle(box, 4, fill)
        ImageDraw.Draw(depth).rectangle(box, distance)
    left, top = np.clip((x - 100, y - 40), 0, (_WIDTH - 200, _HEIGHT - 150))
    wrist = colour.resize((_WIDTH, _HEIGHT), box=(left, top, left + 200, top + 150))
    return np.asarray(colour), np.asarray(wrist)[..., ::-1], np.asarray(depth).astype(np.uint16)[..., None]

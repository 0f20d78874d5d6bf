"""What is converted, and with which mods."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

DATASET, VERSION = "bench", "1.0.0"
MIRRORED_KEY = "image_0"  # As in mirror_mod.py, which the original loads without this package.
RESIZED = (256, 256)
RESIZE, FILTER, MIRROR = "resize_and_jpeg_encode", "filter_success", "mirror"
OWN_RESIZE = "own_resize"


@dataclass(frozen=True)
class Data:
    episodes: int
    steps: int
    size: tuple[int, int]
    encoding: Literal["png", "jpeg"] = "jpeg"
    cameras: int = 1
    depth: Literal["image", "tensors"] | None = None  # One float32 Image, or a raw Tensor for each camera.
    success_one_in: int = 3

    @property
    def camera_keys(self) -> list[str]:
        return [f"image_{number}" for number in range(self.cameras)]

    @property
    def depth_keys(self) -> list[str]:
        count = {None: 0, "image": 1, "tensors": self.cameras}[self.depth]
        return [f"depth_{number}" for number in range(count)]

    def is_success(self, episode: int) -> bool:
        return episode % self.success_one_in == 0

    def scaled(self, scale: float) -> Data:
        if self.episodes == 1:
            return dataclasses.replace(self, steps=max(round(self.steps * scale), 1))
        return dataclasses.replace(self, episodes=max(round(self.episodes * scale), 2))

    def __str__(self) -> str:
        cameras = (
            f"{self.cameras} x " * (self.cameras > 1) + "{}x{} ".format(*self.size) + self.encoding.upper()
        )
        depth = {None: "", "image": ", float32 depth Image", "tensors": ", raw float32 depth for each"}
        return f"{self.episodes:,} x {self.steps:,} steps, {cameras}{depth[self.depth]}"


@dataclass(frozen=True)
class Workload:
    data: Data
    mods: tuple[str, ...] = (RESIZE,)
    episodes_in_memory: int = 100  # The default of --max_episodes_in_memory, ours and the original's.

    def keeps(self, episode: int) -> bool:
        return FILTER not in self.mods or self.data.is_success(episode)

    @property
    def output_size(self) -> tuple[int, int]:
        return RESIZED if {RESIZE, OWN_RESIZE} & set(self.mods) else self.data.size

    @property
    def changes_pixels(self) -> bool:
        return MIRROR in self.mods or self.output_size != self.data.size

    def scaled(self, scale: float) -> Workload:
        return dataclasses.replace(self, data=self.data.scaled(scale))


_LARGE_JPEG = Data(160, 20, (512, 640))
_TWO_SMALL_JPEGS = Data(200, 30, RESIZED, cameras=2)

WORKLOADS = {
    "droid": Workload(Data(16, 250, (180, 320), cameras=3)),
    "png": Workload(Data(80, 30, (480, 640), "png")),
    "jpeg": Workload(_LARGE_JPEG),
    "jpeg_filter": Workload(_LARGE_JPEG, (RESIZE, FILTER)),
    "filter": Workload(_LARGE_JPEG, (FILTER,)),
    "depth": Workload(Data(32, 25, (480, 640), cameras=2, depth="image")),
    "already_256": Workload(_TWO_SMALL_JPEGS),
    "mod_dataset_long": Workload(_TWO_SMALL_JPEGS, (MIRROR,)),
    "mod_dataset_resize": Workload(Data(48, 30, (480, 640)), (OWN_RESIZE,)),
    "raw_depth": Workload(Data(16, 20, RESIZED, cameras=4, depth="tensors")),
    "small_png": Workload(Data(96, 30, (128, 128), "png", cameras=2)),
    # The original sets up a new tf.data pipeline for each batch of episodes; small batches would be unfair.
    "tiny_episodes": Workload(Data(20_000, 2, (64, 80), success_one_in=20), (RESIZE, FILTER), 2000),
    "huge_episode": Workload(Data(1, 1920, (480, 640), "png")),
}
# The main six, of which the geometric mean is taken.
HEADLINE = ("png", "jpeg", "jpeg_filter", "filter", "depth", "already_256")
# The GiB of OpenVLA's mix that each workload stands for; docs/clusters.md names the datasets.
MIX_GIB = {"droid": 2048, "raw_depth": 1219, "jpeg_filter": 778, "png": 762, "jpeg": 400, "small_png": 135}
GROUPS = {"headline": HEADLINE, "mix": tuple(MIX_GIB)}

# So little work that its time is the cost of starting, with an episode for each of two workers.
START_UP = Workload(Data(2, 1, (480, 640)))


def growth_pair(scale: float) -> tuple[Workload, Workload]:
    """A workload, and the same with ten times the episodes."""
    few = _LARGE_JPEG.scaled(scale / 5)
    return Workload(few), Workload(dataclasses.replace(few, episodes=10 * few.episodes))

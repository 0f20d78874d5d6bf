"""Opens single episodes for the player, with what the mods make of them."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass, field

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.source import Span, StoredEpisode
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.preview import camera_pairs
from rlds_dataset_mod.reports.scan.measure import checked
from rlds_dataset_mod.reports.scan.roles import Roles, find_roles
from rlds_dataset_mod.viewer.pictures import CameraFrames
from rlds_dataset_mod.viewer.series import episode_metadata, plotted_features

# The one that is playing, and the one before for a quick look back. An episode can be a gigabyte.
_EPISODES_KEPT = 2


@dataclass
class _Opened:
    description: Json = field(default_factory=dict)
    cameras: list[CameraFrames] = field(default_factory=list)  # The page asks for one by its position here.

    def add_camera(self, camera: CameraFrames) -> Json:
        self.cameras.append(camera)
        return {"number": len(self.cameras) - 1, "frames": len(camera), **camera.describe()}


class Playback:
    def __init__(self, pipeline: Pipeline, roles: Roles) -> None:
        self._pipeline, self._roles = pipeline, roles
        # Neither users' mods nor video decoders expect to be called from two threads.
        self._lock = threading.Lock()
        self._opened = functools.lru_cache(_EPISODES_KEPT)(self._open)

    def describe(self, split: str, index: int) -> Json:
        """Raises RldsModError or OSError if the episode cannot be read."""
        with self._lock:
            return self._opened(split, index).description

    def frame(self, split: str, index: int, camera: int, step: int) -> bytes:
        """Raises IndexError if there is no such camera or step."""
        with self._lock:
            return self._opened(split, index).cameras[camera].file(step)

    def _open(self, split: str, index: int) -> _Opened:
        stored = next(iter(self._pipeline.source.read(Span(split, index, index + 1))))
        opened = _Opened()
        with stored.located():
            episode = checked(self._pipeline.recipe.open(stored))
            cameras = {leaf.key: CameraFrames(leaf, episode.column(leaf)) for leaf in self._roles.cameras}
            opened.description = _describe(episode, self._roles) | {
                "cameras": list(map(opened.add_camera, cameras.values())),
                "origin": episode.origin,
            }
        if self._pipeline.chosen:
            try:
                with stored.located():
                    opened.description["after"] = self._after(stored, opened, cameras)
            except RldsModError as error:
                opened.description["after"] = {"note": str(error), "failed": True}
        return opened

    def _after(self, stored: StoredEpisode, opened: _Opened, before: dict[str, CameraFrames]) -> Json:
        chain, results = self._pipeline.chain, self._pipeline.recipe.apply(stored)
        if not results:
            return {"note": "The mods drop this episode."}
        result, roles = results[0], _roles_after(self._roles, chain)
        origins = {new.key: old.key for old, new in camera_pairs(chain) if old and new}
        cameras = []
        for leaf in roles.cameras:
            origin = origins.get(leaf.key, "")
            camera = opened.add_camera(CameraFrames(leaf, result.column(leaf), before.get(origin)))
            cameras.append(camera | {"origin": origin.removeprefix("steps/")})
        note = f"The mods make {len(results)} episodes of this one; the first is shown." * (len(results) > 1)
        source_steps = _source_steps(result, opened.description["steps"])
        return _describe(result, roles) | {"cameras": cameras, "source_steps": source_steps, "note": note}


def _describe(episode: Episode, roles: Roles) -> Json:
    return {
        "steps": episode.num_steps,
        "instructions": roles.instructions(episode),
        "features": plotted_features(episode, roles),
        "metadata": episode_metadata(episode),
    }


def _roles_after(roles: Roles, chain: Chain) -> Roles:
    """The user's choices hold for the keys that the mods keep."""

    def kept(leaves: list[Leaf]) -> list[str]:
        return [leaf.key for leaf in leaves if leaf.key in chain.output.leaves]

    instruction = kept([roles.instruction] if roles.instruction else [])
    return find_roles(chain.output, kept(roles.actions), kept(roles.states), *instruction)


def _source_steps(result: Episode, steps_before: int) -> list[int] | None:
    """For each step after the mods, the step that it was; None if that is not known of all."""
    steps = list(range(steps_before)) if result.source_steps is None else result.source_steps.tolist()
    return steps if len(steps) == result.num_steps and min(steps, default=0) >= 0 else None

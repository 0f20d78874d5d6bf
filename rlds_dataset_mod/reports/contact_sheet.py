"""`inspect --preview`: each camera over a few episodes."""

from __future__ import annotations

from contextlib import suppress

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.pictures import cameras
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.sampling import sample_episodes
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.images.sheet import Group, draw_sheet
from rlds_dataset_mod.reports.frames import camera_name, episode_name, frame_tile
from rlds_dataset_mod.storage import PathLike
from rlds_dataset_mod.storage.output_file import output_file

_FEWEST_EPISODES, _MOST_EPISODES = 3, 6


def write_contact_sheet(source: Source, path: PathLike, console: Console) -> None:
    file, leaves = output_file(path, ".png", source.folder), cameras(source.schema)
    if not leaves:
        raise RldsModError(f"{source.folder} has no images to draw.")
    groups = {}
    # Inspection has met these same episodes, and has warned of their damage.
    for episode in sample_episodes(source, _FEWEST_EPISODES, _MOST_EPISODES, warn=lambda text: None):
        with suppress(DataError):
            rows = [[frame_tile(episode, leaf, episode.num_steps // 2)[0]] for leaf in leaves]
            groups[episode.split, episode.index] = Group(episode_name(episode), rows)
    if not groups:
        raise RldsModError(f"{source.folder} has no readable episode to draw.")
    in_order = [groups[place] for place in sorted(groups)]
    file.write_bytes(draw_sheet(str(source.name), list(map(camera_name, leaves)), in_order))
    console.say(f"\nPreview: {file}")

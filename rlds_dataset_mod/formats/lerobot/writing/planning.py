"""From a source, its mods and the flags to an Export, and what the run says about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from rlds_dataset_mod.episodes.pictures import must_be_exact
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot.layout import V3
from rlds_dataset_mod.formats.lerobot.source import LeRobotSource
from rlds_dataset_mod.formats.lerobot.writing.declarations import declare_features
from rlds_dataset_mod.formats.lerobot.writing.export import Export, as_number
from rlds_dataset_mod.formats.lerobot.writing.key_map import KeyMap, is_colour
from rlds_dataset_mod.formats.lerobot.writing.original import Original, first_clips
from rlds_dataset_mod.formats.lerobot.writing.video_settings import VideoSettings, settings_like
from rlds_dataset_mod.formats.options import MAX_FPS, MIN_FPS, FormatOptions
from rlds_dataset_mod.formats.sink import Touched
from rlds_dataset_mod.formats.source import Source

DEFAULT_CODEC = "h264"


def choose_rate(sources: Sequence[Source], schema: Schema, given: float | None) -> tuple[Fraction, str]:
    """The rate, and where it comes from."""
    fps = given or schema.fps or schema.assumed_fps
    stated = sorted({source.schema.fps for source in sources if source.schema.fps})
    if fps is None and len(stated) > 1:
        raise RldsModError(
            f"A LeRobot dataset has one rate, and the sources have {listed(f'{r:g}' for r in stated)} steps "
            "a second. Make them equal with subsample_steps, or give the rate to state for all with --fps."
        )
    if fps is None:
        raise RldsModError(
            f"LeRobot needs the number of steps a second, which is not known for {sources[0].folder}"
            f"{' after these mods' * bool(stated and len(sources) == 1)}. Give it with --fps."
        )
    if not MIN_FPS <= fps <= MAX_FPS:
        raise RldsModError(f"{sources[0].folder} has {fps} steps a second. Give the true number with --fps.")
    if given:
        origin = "as --fps says" + "; no step is added or dropped" * bool(stated and stated != [given])
    elif schema.fps:
        origin = f"{'as the source states' if stated == [fps] else 'after the mods'} (--fps overrules it)"
    else:
        origin = "which is assumed and not stated (--fps overrules it)"
    # Videos count time in fractions, of which 30000/1001 has the largest denominator in use.
    return Fraction(fps).limit_denominator(1001), origin


def source_settings(source: LeRobotSource, keys: KeyMap, original: Original) -> dict[str, VideoSettings]:
    """Those of the output's cameras that are videos in the source."""
    stored = {f.key: original.features.get(f.leaf.key) for f in keys.features if f.dtype == "video"}
    videos = {key: old for key, old in stored.items() if old and old.declaration["dtype"] == "video"}
    clips = first_clips(source, [old.leaf for old in videos.values()])
    return {
        key: settings_like(clips[old.leaf.key], old.declaration.get("info") or {})
        for key, old in videos.items()
        if old.leaf.key in clips
    }


def plan_export(
    keys: KeyMap,
    schema: Schema,
    version: str,
    rate: Fraction,
    options: FormatOptions,
    original: Original | None,
    stored: dict[str, VideoSettings],
) -> Export:
    """`stored` are the settings of the source's own videos."""
    settings = {}
    for feature in (feature for feature in keys.features if feature.dtype == "video"):
        is_exact = must_be_exact(feature.leaf)
        chosen = stored.get(feature.key)
        if chosen is None or (options.video not in (None, chosen.codec) and is_colour(feature.leaf)):
            usual = next(iter(stored.values())).codec if stored else DEFAULT_CODEC
            chosen = VideoSettings(options.video or usual)
        settings[feature.key] = replace(
            chosen.fitted_to(feature.shape), is_lossless=chosen.is_lossless or is_exact
        )
    recoded = [key for key in settings if key not in stored or stored[key].codec != settings[key].codec]
    declared = declare_features(keys.features, settings, recoded, version, as_number(rate), original)
    return Export(version, rate, schema.robot, keys, declared, settings, options.instruction or "", original)


def camera_notes(export: Export, stored: dict[str, VideoSettings], touched: Touched) -> list[str]:
    if not export.cameras:
        return []
    if not stored:
        codec = export.video_settings[export.cameras[0].key].codec
        return [f"Cameras become {codec} videos, which lose detail; --video=none keeps the images."]
    lines = []
    for camera in export.cameras:
        codec, old = export.video_settings[camera.key].codec, stored.get(camera.key)
        if old is None or old.codec != codec:
            plan = f"encoded as {codec}, since the source has {old.codec if old else 'no such video'}"
        elif mod := touched.edited.get(camera.leaf.key):
            plan = f"encoded as {codec} again where {mod} changes its frames, and otherwise copied"
        elif touched.step_filters:
            condition = "consecutive steps" + " from a keyframe on" * (export.version != V3)
            plan = (
                f"copied where {listed(touched.step_filters)} keeps {condition}, and otherwise encoded again"
            )
        else:
            plan = "copied without encoding"
        lines.append(f"{camera.key}: {plan}")
    return ["\n  ".join(["Videos:", *lines])]

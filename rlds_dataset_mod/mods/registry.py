"""Every mod by name."""

from __future__ import annotations

from typing import Any

from rlds_dataset_mod.mods.builtin.casting import CastFeatures
from rlds_dataset_mod.mods.builtin.choosing import DropDuplicates, LimitEpisodes
from rlds_dataset_mod.mods.builtin.concat import ConcatFeatures
from rlds_dataset_mod.mods.builtin.constants import AddConstant
from rlds_dataset_mod.mods.builtin.deltas import DeltaActions
from rlds_dataset_mod.mods.builtin.encode_images import EncodeImages
from rlds_dataset_mod.mods.builtin.episode_filters import (
    FilterEpisodes,
    FilterLength,
    FilterSuccess,
    SampleEpisodes,
)
from rlds_dataset_mod.mods.builtin.flips import CropImages, FlipImages, FlipImgChannels, FlipWristImgChannels
from rlds_dataset_mod.mods.builtin.gripper import MapGripper
from rlds_dataset_mod.mods.builtin.normalize import Normalize
from rlds_dataset_mod.mods.builtin.relabel import RelabelLanguage
from rlds_dataset_mod.mods.builtin.reorder import ReorderDimensions
from rlds_dataset_mod.mods.builtin.resize import ResizeAndJpegEncode
from rlds_dataset_mod.mods.builtin.rotation import ConvertRotation
from rlds_dataset_mod.mods.builtin.select_episodes import SelectEpisodes
from rlds_dataset_mod.mods.builtin.step_filters import DropIdleSteps, SubsampleSteps, TrimSteps
from rlds_dataset_mod.mods.builtin.structure import AddEpisodeId, CompressTensors, DropFeatures, RenameFeature
from rlds_dataset_mod.mods.builtin.trim_idle import TrimIdle

TFDS_MOD_FUNCTIONS: dict[str, Any] = {
    "resize_and_jpeg_encode": ResizeAndJpegEncode,
    "filter_success": FilterSuccess,
    "flip_image_channels": FlipImgChannels,
    "flip_wrist_image_channels": FlipWristImgChannels,
    "flip_images": FlipImages,
    "crop_images": CropImages,
    "filter_episodes": FilterEpisodes,
    "filter_length": FilterLength,
    "sample_episodes": SampleEpisodes,
    "add_episode_id": AddEpisodeId,
    "drop_idle_steps": DropIdleSteps,
    "trim_idle": TrimIdle,
    "trim_steps": TrimSteps,
    "subsample_steps": SubsampleSteps,
    "drop_features": DropFeatures,
    "rename_feature": RenameFeature,
    "compress_tensors": CompressTensors,
    "relabel_language": RelabelLanguage,
    "concat_features": ConcatFeatures,
    "reorder_dimensions": ReorderDimensions,
    "cast_features": CastFeatures,
    "map_gripper": MapGripper,
    "delta_actions": DeltaActions,
    "convert_rotation": ConvertRotation,
    "normalize": Normalize,
    "add_constant": AddConstant,
    "select_episodes": SelectEpisodes,
    "limit_episodes": LimitEpisodes,
    "drop_duplicates": DropDuplicates,
    "encode_images": EncodeImages,
}

"""`mod_features`: a schema as TFDS's features, and back. TFDS is imported only on a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rlds_dataset_mod.episodes.column import FeatureMismatch
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.tfds.features_json import features_from_schema, schema_from_features

if TYPE_CHECKING:
    from tensorflow_datasets.features import FeatureConnector, FeaturesDict


def features_after(change: Callable[[Schema], Schema], features: FeaturesDict) -> FeaturesDict:
    schema = schema_from_features(features)
    output = change(schema)
    return features if output is schema else features_from_schema(output)


def schema_after(mod_features: Callable[[FeaturesDict], FeaturesDict], schema: Schema) -> Schema:
    features = mod_features(features_from_schema(schema))
    if not isinstance(features, dict) and not hasattr(features, "save_config"):
        raise FeatureMismatch(f"mod_features must return a FeaturesDict, not {type(features).__name__}")
    output = schema.with_nodes(schema_from_features(features).nodes.values())
    return output.replace(
        *(_carried_over(schema.leaves.get(key), leaf) for key, leaf in output.leaves.items())
    )


def _carried_over(old: Leaf | None, new: Leaf) -> Leaf:
    """`new`, with what features.json has no place for."""
    if old:
        meant = old.replace(shape=new.shape, dtype=new.dtype)
        new = new.replace(
            role=meant.role, role_is_guess=meant.role_is_guess, names=meant.names, alias=old.alias
        )
    if old is None or (old.kind, old.encoding) != (new.kind, new.encoding):
        return new.replace(format_chosen=bool(new.encoding))
    return new.replace(
        format_chosen=old.format_chosen, quality=old.quality, channels_flipped=old.channels_flipped
    )


def mod_obs_features(
    features: FeaturesDict, obs_feature_mod_function: Callable[[str, FeatureConnector], FeatureConnector]
) -> FeaturesDict:
    """`features` with each observation replaced by `obs_feature_mod_function(key, feature)`."""
    import tensorflow_datasets as tfds

    def updated(group: FeaturesDict, changes: dict[str, FeatureConnector]) -> FeaturesDict:
        return tfds.features.FeaturesDict(dict(group.items()) | changes, doc=group.doc)

    steps = features["steps"]
    observation = steps["observation"]
    changed = {key: obs_feature_mod_function(key, feature) for key, feature in observation.items()}
    step = updated(steps.feature, {"observation": updated(observation, changed)})
    return updated(features, {"steps": tfds.features.Dataset(step, doc=steps.doc)})

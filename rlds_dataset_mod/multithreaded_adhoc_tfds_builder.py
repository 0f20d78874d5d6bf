"""The builder of kpertsch/rlds_dataset_mod, on this package's task runner and writer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import plan_spans
from rlds_dataset_mod.engine.run import run_job
from rlds_dataset_mod.engine.target import stored_identities
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.registry import rlds_sink
from rlds_dataset_mod.formats.source import VERSION, DatasetName, Extent, Span, default_data_dir
from rlds_dataset_mod.formats.tfds.features_json import schema_files, schema_from_features
from rlds_dataset_mod.jobs.generator_recipe import GeneratorRecipe
from rlds_dataset_mod.mods.first_release import fingerprint_in_first_release
from rlds_dataset_mod.mods.loading.fingerprint import (
    fingerprint,
    identify,
    ignoring_changes_by_the_run,
)
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.storage import PathLike, locate

__all__ = ["MultiThreadedAdhocDatasetBuilder"]


class MultiThreadedAdhocDatasetBuilder:
    """Writes the episodes that `generator_fcn(split="train[a:b]")` yields, for every slice of every split.

    Once it is prepared, it has every attribute of a read-only TFDS builder, such as `info` and `as_dataset`.
    It encodes every image again; `modify_dataset` runs a `mod_dataset` and decodes only what that uses.
    """

    def __init__(
        self,
        name: str,
        version: Any,
        features: Any,
        split_datasets: Mapping[str, Any],
        config: Any = None,
        data_dir: PathLike | None = None,
        description: str | None = None,
        *,
        generator_fcn: Callable[..., Iterable[Any]],
        n_workers: int | None = None,
        max_episodes_in_memory: int = 100,
        release_notes: Mapping[str, str] | None = None,
        homepage: str | None = None,
        citation: str | None = None,
        overwrite: bool = False,
    ) -> None:
        # Scripts pass their --dataset flag, which may carry a config and a version.
        self.name, _, named_config = name.partition(":")[0].partition("/")
        config_name = getattr(config, "name", config) or named_config or None
        if not self.name or not VERSION.fullmatch(str(version)):
            raise RldsModError(
                f"{name!r} and {version!r} are not a dataset's name and a version such as 1.0.0."
            )
        info = {
            "name": self.name,
            "version": str(version),
            "description": description,
            "citation": citation,
            "location": homepage and {"urls": [homepage]},
            "releaseNotes": dict(release_notes or {}),
            "configName": config_name,
            "configDescription": getattr(config, "description", None),
        }
        self._info: Json = {key: value for key, value in info.items() if value}
        self._name = DatasetName(self.name, config_name, str(version))
        self._target_dir = locate(data_dir or default_data_dir())
        self._schema = schema_from_features(features)
        self._splits = {str(split): split_info for split, split_info in split_datasets.items()}
        self._generator_fcn = generator_fcn
        self._options = Options(
            n_workers=n_workers, max_episodes_in_memory=max_episodes_in_memory, overwrite=overwrite
        )
        self._reader: Any = None

    @property
    def data_dir(self) -> str:
        return str(self._name.under(self._target_dir))

    @ignoring_changes_by_the_run()
    def download_and_prepare(self) -> None:
        extents = [extent for split, info in self._splits.items() for extent in _extents(split, info)]
        console = Console()
        job = Job(
            target=self._name.under(self._target_dir),
            sink=rlds_sink(self._name, self._info, self._schema),
            splits=list(self._splits),
            identity=self._identity(console),
            spans=plan_spans(extents, may_join=False),
            recipe=Shippable(GeneratorRecipe(self._generator_fcn, self._schema), [self._generator_fcn]),
        )
        run_job(job, self._options, console)
        self._reader = None

    def _identity(self, console: Console) -> Json:
        def identity(hash_of: Callable[[Any], str]) -> Json:
            return {
                "generator_fcn": {"code": hash_of(self._generator_fcn)},
                "features": {"metadata": hash_of(schema_files(self._schema))},
                "episodes": {split: int(info.num_examples) for split, info in self._splits.items()},
            }

        first = identity(fingerprint_in_first_release)
        if first in stored_identities(self._name.under(self._target_dir)):
            return first
        if warning := identify(self._generator_fcn).warning("generator_fcn"):
            console.warn(warning)
        return identity(fingerprint)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._reader is None:
            import tensorflow_datasets as tfds

            if not locate(self.data_dir).stat():
                raise AttributeError(f"{name}: call download_and_prepare() first")
            self._reader = tfds.builder_from_directory(self.data_dir)
        return getattr(self._reader, name)


def _extents(split: str, info: Any) -> Iterator[Extent]:
    """One for each shard of the source: TFDS interleaves a slice that spans several, losing the order."""
    lengths = [int(length) for length in getattr(info, "shard_lengths", None) or [info.num_examples]]
    episode_bytes = max(int(getattr(info, "num_bytes", 0)) / max(sum(lengths), 1), 1)
    for start, stop in itertools.pairwise(itertools.accumulate([0, *lengths])):
        yield Extent(Span(split, start, stop), (stop - start) * episode_bytes)

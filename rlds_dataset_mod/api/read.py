"""open_dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import overload

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.registry import open_source, refuse_unused_flags
from rlds_dataset_mod.formats.selection import everything
from rlds_dataset_mod.formats.source import Span
from rlds_dataset_mod.pipeline.opening import pipeline_over
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.storage import PathLike


def open_dataset(
    path: PathLike,
    data_dir: PathLike | None = None,
    *,
    instruction: str | None = None,
    bgr_jpeg: bool = False,
    hdf5_episodes: str | None = None,
    hdf5_keys: str | Sequence[str] = (),
    match_frames: str | None = None,
) -> OpenDataset:
    """Opens an RLDS, LeRobot or HDF5 dataset by its path, or by its name in `data_dir`. Raises RldsModError.

    `open_dataset(path)["train"][0]["action"]` is the first episode's actions, with the steps first.
    """
    options = Options.among(locals())
    source = open_source(path, data_dir, options)
    refuse_unused_flags(source, options)
    return OpenDataset(
        pipeline_over(source, [], [], options, Console(quiet=True), selection=everything(source))
    )


class OpenDataset(Mapping[str, Sequence[Episode]]):
    """The episodes of each split. `schema` holds the features, and `fps` is None unless it is stated."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._source = pipeline, pipeline.source
        self.schema, self.fps = pipeline.schema, pipeline.schema.fps

    def __getitem__(self, split: str) -> Sequence[Episode]:
        if split not in self._source.splits:
            raise KeyError(f"{self._source.folder} has no split {split!r}. Its splits are: {listed(self)}.")
        return _Episodes(self._pipeline, split, range(self._source.count(split)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.splits)

    def __len__(self) -> int:
        return len(self._source.splits)

    def __repr__(self) -> str:
        return f"<{self._source.name}: {listed(f'{split} {len(self[split]):,}' for split in self)}>"


class _Episodes(Sequence[Episode]):
    """Reads an episode when it is asked for; the episode decodes a key when that is."""

    def __init__(self, pipeline: Pipeline, split: str, indexes: range) -> None:
        self._pipeline, self._split, self._indexes = pipeline, split, indexes

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, position: int) -> Episode: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Episode]: ...
    def __getitem__(self, position: int | slice) -> Episode | Sequence[Episode]:
        if isinstance(position, slice):
            return _Episodes(self._pipeline, self._split, self._indexes[position])
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no episode {position} among the {self!r}.")
        (episode,) = self._read(self._indexes[position], self._indexes[position] + 1)
        return episode

    def __iter__(self) -> Iterator[Episode]:
        if self._indexes.step == 1 and self._indexes:  # One pass, rather than a search for each.
            return self._read(self._indexes.start, self._indexes.stop)
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"{counted(len(self), 'episode')} of split {self._split}"

    def _read(self, start: int, stop: int) -> Iterator[Episode]:
        return self._pipeline.episodes(Span(self._split, start, stop))

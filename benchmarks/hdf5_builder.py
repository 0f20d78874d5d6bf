"""The usual way from HDF5 to RLDS: a TFDS builder that yields each episode as a list of steps.

It declares the features that `rlds-mod convert` infers for the files of benchmarks.hdf5_import.

Usage: python -m benchmarks.hdf5_builder SOURCE TARGET_DIR INSTRUCTION
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow_datasets as tfds


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Older releases of TFDS would ask Google's bucket about the dataset."""


def _episodes(source: Path, instruction: str) -> Iterator[dict[str, Any]]:
    for path in sorted(source.glob("*.hdf5")):
        with h5py.File(path) as file:
            is_aloha = "data" not in file
            for group in [file] if is_aloha else file["data"].values():
                actions = group["action" if is_aloha else "actions"][...]
                columns = _read(group["observations" if is_aloha else "obs"])
                last = len(actions) - 1
                steps = [
                    {
                        "action": action,
                        "observation": _row(columns, step),
                        "is_first": step == 0,
                        "is_last": step == last,
                        "is_terminal": step == last,
                        "language_instruction": instruction,
                    }
                    for step, action in enumerate(actions)
                ]
                yield {"steps": steps, "episode_metadata": {"file_path": path.name, "group": group.name}}


def _read(item: Any) -> Any:
    return {name: _read(inner) for name, inner in item.items()} if isinstance(item, h5py.Group) else item[...]


def _row(columns: Any, step: int) -> Any:
    if isinstance(columns, dict):
        return {name: _row(inner, step) for name, inner in columns.items()}
    return columns[step]


def _feature(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _feature(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return tfds.features.Dataset(_feature(value[0]))
    if isinstance(value, str):
        return tfds.features.Text()
    value = np.asarray(value)
    if value.ndim == 3:
        return tfds.features.Image(shape=value.shape, encoding_format="jpeg")
    encoding = "bytes" if value.dtype == np.float64 else "none"
    return tfds.features.Tensor(shape=value.shape, dtype=value.dtype.type, encoding=encoding)


def main(source: Path, target_dir: str, instruction: str) -> None:
    class Recordings(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            features = tfds.features.FeaturesDict(_feature(next(_episodes(source, instruction))))
            return _LocalInfo(builder=self, features=features)

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Iterator[tuple[int, Any]]:
            yield from enumerate(_episodes(source, instruction))

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Recordings(data_dir=target_dir).download_and_prepare(download_config=config)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])

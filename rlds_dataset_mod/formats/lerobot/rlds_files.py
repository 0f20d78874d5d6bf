"""meta/rlds/: what an export keeps for the way back to RLDS. lerobot's readers pass over the folder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import xxhash

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.identity import NUMBERED_ID, Identity
from rlds_dataset_mod.episodes.leaf import STRING, Json, Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.lerobot.arrays import column_type, to_column
from rlds_dataset_mod.formats.lerobot.layout import ANNOTATION_PREFIX, POSITION_COLUMNS, VECTOR_KEYS
from rlds_dataset_mod.formats.lerobot.table_reading import read_values
from rlds_dataset_mod.formats.provenance import check_format
from rlds_dataset_mod.formats.tfds.features_json import read_schema, schema_files
from rlds_dataset_mod.formats.tfds.layout import read_column, write_column
from rlds_dataset_mod.records.example import join_example, split_example
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import dump_json, read_json

RLDS_FOLDER = "meta/rlds"
EXTRAS_PATH = RLDS_FOLDER + "/episodes-{episode_chunk:03d}.parquet"
# Columns of those tables that no feature's key can equal.
EXTRAS_INDEX, EXTRAS_LENGTH = "/episode_index", "/length"
SIDE_ID, SIDE_ORIGIN, SIDE_CHECK = "/id", "/origin", "/check"  # Absent from what 0.2.0 wrote.
_ORIGIN_FILE = f"{RLDS_FOLDER}/origin.json"
_FORMAT = 1


@dataclass(frozen=True)
class Origin:
    """How the dataset was exported."""

    info: Json  # The lasting part of dataset_info.json.
    keys: dict[str, str]  # The RLDS key of each LeRobot feature.
    task: str | None  # The RLDS key that the task goes back to. None if it adds nothing.
    extras: list[str]  # The keys that lie in the tables of this folder, a row an episode.
    total_episodes: int = 0
    total_frames: int = 0
    derives_flags: bool = False  # Whether is_first and the like are added, as for any LeRobot dataset.

    def files(self, schema: Schema) -> dict[str, bytes]:
        files = {f"{RLDS_FOLDER}/{name}": content for name, content in schema_files(schema).items()}
        return {**files, _ORIGIN_FILE: dump_json({"format_version": _FORMAT, **asdict(self)})}


def read_origin(folder: Location) -> tuple[Origin, Schema] | None:
    file = folder / _ORIGIN_FILE
    if not file.stat():
        return None
    content, schema = read_json(file), read_schema(folder / RLDS_FOLDER)
    check_format(file, content, _FORMAT)
    try:
        origin = Origin(**{name: content[name] for name in Origin.__dataclass_fields__ if name in content})
        if unknown := {*origin.keys.values(), *origin.extras} - schema.leaves.keys():
            raise KeyError(min(unknown))
    except (KeyError, TypeError, AttributeError) as error:
        raise RldsModError(
            f"{file} does not fit the features beside it ({error!r}). "
            f"Restore {RLDS_FOLDER}/, or remove it to read the dataset as any other."
        ) from None
    return origin, schema


def stored_form(leaf: Leaf) -> tuple[np.dtype, tuple[int, ...]]:
    """The dtype and shape of an extra's cell."""
    return (leaf.dtype, tuple(side or 0 for side in leaf.shape)) if _is_plain(leaf) else (STRING, ())


def extras_schema(leaves: Sequence[Leaf]) -> pa.Schema:
    forms = {leaf.key: stored_form(leaf) for leaf in leaves}
    return pa.schema(
        [(key, pa.binary() if form[0] == STRING else column_type(*form)) for key, form in forms.items()]
    )


def _extra_cells(episode: Episode, leaves: Sequence[Leaf]) -> list[pa.Array]:
    cells = []
    for leaf in leaves:
        column = episode.column(leaf)
        if not _is_plain(leaf):
            cells.append(pa.array([b"".join(join_example(write_column(column, leaf)))], pa.binary()))
        elif leaf.is_text:
            cells.append(pa.array(np.asarray(column.flat_values()).tolist(), pa.binary()))
        else:
            cells.append(to_column(np.asarray(column.flat_values())))
    return cells


def side_schema(leaves: Sequence[Leaf]) -> pa.Schema:
    own = [(SIDE_ID, pa.string()), (SIDE_ORIGIN, pa.string()), (SIDE_CHECK, pa.uint64())]
    return pa.schema([*own, *extras_schema(leaves)])


def side_row(episode: Episode, leaves: Sequence[Leaf], numbers: Mapping[str, np.ndarray]) -> pa.RecordBatch:
    """`numbers` are the episode's numeric columns as they are written, by their LeRobot keys."""
    texts = (pa.array([text.encode(errors="replace")], pa.string()) for text in (episode.id, episode.origin))
    cells = [*texts, pa.array([episode_check(numbers)], pa.uint64()), *_extra_cells(episode, leaves)]
    return pa.RecordBatch.from_arrays(
        cells, [SIDE_ID, SIDE_ORIGIN, SIDE_CHECK, *(leaf.key for leaf in leaves)]
    )


def checked_keys(keys: Iterable[str]) -> list[str]:
    """The numeric columns that tell one recording from another, and that lerobot's tools leave alone."""
    own = sorted(key for key in keys if key not in POSITION_COLUMNS and not key.startswith(ANNOTATION_PREFIX))
    return [key for key in own if key in VECTOR_KEYS] or own


def episode_check(numbers: Mapping[str, np.ndarray]) -> int:
    """Ties a row to its episode. It is of 32-bit floats, which is how lerobot loads and rewrites numbers."""
    with np.errstate(all="ignore"):
        columns = (np.asarray(numbers[key], "<f4").tobytes() for key in checked_keys(numbers))
        return xxhash.xxh3_64_intdigest(b"".join(columns))


def is_row_of(row: pa.Table, length: int, numbers: Mapping[str, np.ndarray]) -> bool:
    if read_values(row, EXTRAS_LENGTH, np.dtype(np.int64))[0] != length:
        return False
    return SIDE_CHECK not in row.column_names or row[SIDE_CHECK][0].as_py() == episode_check(numbers)


def stored_identity(row: pa.Table) -> Identity | None:
    if not {SIDE_ID, SIDE_ORIGIN} <= set(row.column_names):
        return None
    identity = Identity(*(str(row[key][0].as_py()) for key in (SIDE_ID, SIDE_ORIGIN)))
    return identity if NUMBERED_ID.fullmatch(identity.id) else None


def extra_column(leaf: Leaf, values: np.ndarray) -> Column:
    """`values` are an episode's one cell, in its `stored_form`."""
    return Column(leaf, values) if _is_plain(leaf) else read_column(leaf, split_example(values[0]))


def _is_plain(leaf: Leaf) -> bool:
    """Whether the value is stored as it is, for any tool to read. The others are stored as a tf.Example."""
    if leaf.levels or leaf.kind != "tensor":
        return False
    return not leaf.shape if leaf.is_text else leaf.is_numeric and all(leaf.shape)

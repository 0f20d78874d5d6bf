"""Where an episode's instruction is found."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import h5py

from rlds_dataset_mod.formats.hdf5.attributes import json_attribute, plain
from rlds_dataset_mod.formats.hdf5.file import Hdf5File

INSTRUCTION_NAMES = ("language_instruction", "instruction", "language_raw")
STORED, LANGUAGE_RAW, FLAG, FILE_NAME = "the file", "language_raw", "--instruction", "the file's name"
_LIBERO_FILE = re.compile(r"(?:.*SCENE[0-9]+_)?(.+)_demo\.hdf5")


class Instruction(NamedTuple):
    text: str = ""
    origin: str = ""


def instruction_of(file: Hdf5File, episode: h5py.Group, given: str) -> Instruction:
    """The episode's one instruction: what the file stores, else the `given` text, else a guess."""
    for origin, value in _stored_texts(file, episode):
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = " ".join(value)
        if isinstance(value, str) and value.strip():
            # Some of LIBERO's have quotes around them.
            return Instruction(re.sub(r'^"([^"]*)"$', r"\1", value.strip()), origin)
    if given:
        return Instruction(given, FLAG)
    return Instruction(text, FILE_NAME) if (text := libero_task(file, episode)) else Instruction()


def libero_task(file: Hdf5File, episode: h5py.Group) -> str:
    """LIBERO names a file after its instruction, and OpenVLA's regenerated files have it nowhere else."""
    match = _LIBERO_FILE.fullmatch(file.location.name)
    is_libero = match and all(file.get(episode, key) is not None for key in ("obs/ee_states", "actions"))
    return match[1].replace("_", " ") if match and is_libero else ""


def _stored_texts(file: Hdf5File, episode: h5py.Group) -> Iterator[tuple[str, object]]:
    data = file.get(file.root, "data") or episode
    yield STORED, json_attribute(episode, "ep_meta").get("lang")
    for name in INSTRUCTION_NAMES[:2]:
        yield STORED, _first_text(file.get(episode, name))
    for group in (episode, data):
        for name in INSTRUCTION_NAMES[:2]:
            yield STORED, plain(group.attrs.get(name))
    yield STORED, json_attribute(data, "problem_info").get("language_instruction")
    yield LANGUAGE_RAW, _first_text(file.get(episode, LANGUAGE_RAW))
    yield LANGUAGE_RAW, plain(episode.attrs.get(LANGUAGE_RAW))


def _first_text(item: h5py.HLObject | None) -> object:
    if isinstance(item, h5py.Dataset) and h5py.check_string_dtype(item.dtype) and item.size:
        return plain(item[(0,) * item.ndim])
    return None

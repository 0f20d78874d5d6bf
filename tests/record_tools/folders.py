"""Small input folders for the converters."""

import json
import subprocess
import sys

import cv2

from rlds_dataset_mod.cli.main import main
from tests.support import REPOSITORY, photo

FRAMES = ("frameA", "frameB", "frameC", "amplified")


def put(path, content=None):
    """A file's default content is its name, which shows where it ends up."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(path.name.encode() if content is None else content)
    return path


def put_image(path, pixels):
    return put(path, cv2.imencode(path.suffix, pixels)[1].tobytes())


def put_frames(split, count, size=(12, 16)):
    for number in range(count):
        for offset, name in enumerate(FRAMES):
            put_image(split / name / f"{number:03}.png", photo(*size, seed=4 * number + offset))
        put(split / "meta" / f"{number:03}.json", json.dumps({"amplification_factor": number / 2}).encode())
    return split


def rlds_mod(*words):
    return main(list(map(str, words)))


def run_script(name, *words, cwd=None):
    """Runs it as a user would, and checks that it does without TensorFlow and PyTorch."""
    command = [sys.executable, "-X", "importtime", REPOSITORY / "scripts" / name, *words]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=200)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"tensorflow", "torch"}
    return result

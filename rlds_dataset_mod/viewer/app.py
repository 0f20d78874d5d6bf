"""The page's requests and their answers. None of them names a path or changes anything."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable
from importlib import resources
from typing import Any

import bottle
from bottle import HTTPError, request, response

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.reports.scan.findings import FINDING_NAMES
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.viewer.drop_list import drop_list_file, modify_command
from rlds_dataset_mod.viewer.live_scan import LiveScan
from rlds_dataset_mod.viewer.playback import Playback

# Any port, since an SSH tunnel may have another. A web site can make its own name lead here, but not these.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # The next run may serve another dataset at the same address.
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_MAX_FRAMES_IN_A_REPLY = 64
_MAX_BYTES_FOR_A_TICK = 512


def make_app(source: Source, dataset: str, mods: str, scan: LiveScan, playback: Playback) -> Callable:
    """A WSGI application. `dataset` and `mods` are as the user gave them."""
    app = bottle.Bottle()
    app.default_error_handler = _error_as_text
    counts = {split: source.count(split) for split in source.splits}
    page = {file.name: file for file in (resources.files(__package__) / "page").iterdir()}

    def checked(split: Any, index: Any) -> tuple[str, int]:
        if not (isinstance(split, str) and isinstance(index, int) and 0 <= index < counts.get(split, 0)):
            raise HTTPError(404, f"The dataset has no episode {index} in a split {split}.")
        return split, index

    def asked_episode() -> tuple[str, int]:
        return checked(request.query.getunicode("split"), _number("episode"))

    @app.hook("before_request")
    def refuse_other_hosts() -> None:
        if not _LOCAL_HOST.fullmatch(request.get_header("Host", "")):
            raise HTTPError(
                403, "Open this page as localhost or 127.0.0.1, through an SSH tunnel if need be."
            )

    @app.get(["/", "/<name>"])
    def page_file(name: str = "index.html") -> bytes:
        if name not in page:
            raise HTTPError(404, "There is no such page.")
        response.content_type = f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
        return page[name].read_bytes()

    @app.get("/api/dataset")
    def describe_dataset() -> Json:
        return {
            "name": str(source.name),
            "id": digest([str(source.folder), source.identity()]),
            "splits": list(counts.items()),
            "fps": source.schema.fps,
            "mods": mods,
            "finding_names": FINDING_NAMES,
            "modify_command": modify_command(dataset),
        }

    @app.get("/api/scan")
    def scan_news() -> Json:
        return scan.news(_number("rows"), _number("version"))

    @app.get("/api/episode")
    def describe_episode() -> Json:
        try:
            return playback.describe(*asked_episode())
        except (RldsModError, OSError) as error:
            return {"error": str(error)}

    @app.get("/api/frames")
    def frames() -> bytes:
        """Several frames in one reply, since a round trip for each is too slow through a tunnel.

        Each is a byte that is 0 for a picture and 1 for the text of an error, its length, and itself.
        """
        episode, camera, start, pieces = asked_episode(), _number("camera"), _number("start"), []
        for step in range(start, min(_number("stop"), start + _MAX_FRAMES_IN_A_REPLY)):
            try:
                failed, content = False, playback.frame(*episode, camera, step)
            except IndexError:
                raise HTTPError(404, f"The episode has no camera {camera} with a step {step}.") from None
            except (RldsModError, OSError) as error:
                failed, content = True, str(error).encode(errors="replace")
            pieces += [struct.pack(">?I", failed, len(content)), content]
        response.content_type = "application/octet-stream"
        return b"".join(pieces)

    @app.post("/api/drop-list")
    def drop_list() -> bytes:
        if not 0 <= request.content_length <= _MAX_BYTES_FOR_A_TICK * sum(counts.values()):
            raise HTTPError(413, "The list is longer than the dataset.")
        try:
            rows = [(*checked(split, index), str(names)) for split, index, names in json.load(request.body)]
        except (ValueError, TypeError):
            raise HTTPError(400, "Send a JSON list of [split, episode, findings].") from None
        response.content_type = "text/csv; charset=utf-8"
        return drop_list_file(rows)

    def with_headers(environ: Json, start_response: Callable) -> Any:
        return app(
            environ, lambda status, own, *rest: start_response(status, [*own, *_HEADERS.items()], *rest)
        )

    return with_headers


def _number(name: str) -> int:
    text = request.query.get(name, "")
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise HTTPError(400, f"`{name}` must be a whole number.")
    return int(text)


def _error_as_text(error: HTTPError) -> str:
    response.content_type = "text/plain; charset=utf-8"
    return f"{type(error.exception).__name__}: {error.exception}" if error.exception else str(error.body)

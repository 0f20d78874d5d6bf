"""The page's requests and their answers. None of them names a path or changes anything."""

from __future__ import annotations

import json
import re
import secrets
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib import resources

import bottle
from bottle import HTTPError, request, response

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError, ModError, RldsModError
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.scan.findings import FINDING_NAMES
from rlds_dataset_mod.reports.scan.table import Place
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.viewer.drop_list import DropList
from rlds_dataset_mod.viewer.identities import LiveIdentities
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
_PICTURE, _DAMAGE, _MOD_ERROR, _OTHER_ERROR = range(4)  # As in cameras.js.


def make_app(
    pipeline: Pipeline,
    mods: str,
    scan: LiveScan,
    identities: LiveIdentities,
    playback: Playback,
    drop_list: DropList,
) -> Callable[..., Iterable[bytes]]:
    """A WSGI application. `mods` is as the user gave it."""
    app = bottle.Bottle()
    app.default_error_handler = _error_as_text
    source, run = pipeline.source, secrets.token_hex(8)
    spans = [extent.span for extent in pipeline.selection.extents]
    indexes: dict[str, set[int]] = defaultdict(set)
    for split, start, stop in spans:
        indexes[split].update(range(start, stop))
    page = {file.name: file for file in (resources.files(__package__) / "page").iterdir()}

    def checked(split: object, index: object) -> Place:
        if not (isinstance(split, str) and isinstance(index, int) and index in indexes.get(split, ())):
            raise HTTPError(404, f"The viewer has no episode {index} in a split {split}.")
        return split, index

    def asked_episode() -> Place:
        return checked(request.query.getunicode("split"), _number("episode"))

    @app.hook("before_request")
    def refuse_other_hosts_and_runs() -> None:
        if not _LOCAL_HOST.fullmatch(request.get_header("Host", "")):
            raise HTTPError(
                403, "Open this page as localhost or 127.0.0.1, through an SSH tunnel if need be."
            )
        if request.query.get("run", run) != run:
            raise HTTPError(409, "The viewer was started again since this page was loaded.")

    @app.get(["/", "/<name>"])
    def page_file(name: str = "index.html") -> bytes:
        if name not in page:
            raise HTTPError(404, "There is no such page.")
        response.content_type = f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
        return page[name].read_bytes()

    @app.get("/api/dataset")
    def describe_dataset() -> Json:
        described = [str(source.folder), source.identity()]
        files = [(shard.size, shard.stamp) for shards in source.splits.values() for shard in shards]
        return {
            "run": run,
            "name": str(source.name),
            "state": digest([described, files]),  # While it stays, a position means the same episode.
            "id": digest(described),  # Release 0.2.0 kept its ticks under this.
            "counts": [(split, source.count(split)) for split in source.splits],
            "spans": spans,
            "fps": pipeline.chain.input.fps,
            "mods": mods,
            "finding_names": FINDING_NAMES,
        }

    @app.get("/api/ids")
    def ids() -> Json:
        """In the order of the spans; null while they are being read."""
        if not identities.is_read:
            return {"ids": None}
        found = identities.wait()
        places = ((split, index) for split, start, stop in spans for index in range(start, stop))
        return {"ids": [found[place].id if place in found else "" for place in places]}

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

        Each is a byte that says whether it is a picture or which kind of error, its length, and itself.
        """
        episode, camera, start, pieces = asked_episode(), _number("camera"), _number("start"), []
        for step in range(start, min(_number("stop"), start + _MAX_FRAMES_IN_A_REPLY)):
            try:
                kind, content = _PICTURE, playback.frame(*episode, camera, step)
            except IndexError:
                raise HTTPError(404, f"The episode has no camera {camera} with a step {step}.") from None
            except (RldsModError, OSError) as error:
                kinds = ((DataError, _DAMAGE), (ModError, _MOD_ERROR))
                kind = next((kind for cause, kind in kinds if isinstance(error, cause)), _OTHER_ERROR)
                content = str(error).encode(errors="replace")
            pieces += [struct.pack(">BI", kind, len(content)), content]
        response.content_type = "application/octet-stream"
        return b"".join(pieces)

    @app.post("/api/drop-list")
    def describe_drop_list() -> Json:
        if not 0 <= request.content_length <= _MAX_BYTES_FOR_A_TICK * pipeline.selection.episodes:
            raise HTTPError(413, "The list is longer than the dataset.")
        try:
            ticked = {checked(split, index) for split, index in json.load(request.body)}
        except (ValueError, TypeError):
            raise HTTPError(400, "Send a JSON list of [split, episode].") from None
        return drop_list.describe(ticked)

    def with_headers(environ: Json, start_response: Callable[..., object]) -> Iterable[bytes]:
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

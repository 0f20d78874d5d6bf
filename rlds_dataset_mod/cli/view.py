"""`rlds-mod view`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.flags import PIPELINE_FLAGS
from rlds_dataset_mod.cli.scan import add_scan_flags, open_for_scan, roles_of
from rlds_dataset_mod.console import Console

if TYPE_CHECKING:
    from rlds_dataset_mod.viewer.server import PageServer

_MAX_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_flags(parser)
    parser.add_argument(
        "--port", type=_port, help="The port on 127.0.0.1. Default: 8765, or the next free one."
    )
    parser.add_argument(
        "--scan", metavar="FILE", help="Show this table from `rlds-mod scan`; do not scan again."
    )


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MAX_PORT):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MAX_PORT}")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    console = Console()
    with open_viewer(arguments, console) as server, suppress(KeyboardInterrupt):
        host, port = server.server_name, server.server_port
        console.say(
            f"\nOpen http://{host}:{port}/ in a browser. Ctrl-C stops the viewer.\n"
            f"From another computer, first run there: ssh -N -L {port}:{host}:{port} USER@THIS_MACHINE"
        )
        server.serve_forever()
    return 0


@contextmanager
def open_viewer(arguments: argparse.Namespace, console: Console) -> Iterator[PageServer]:
    """A server that is ready to serve, with the scan running behind it."""
    from rlds_dataset_mod.reports.scan.table import read_scan
    from rlds_dataset_mod.storage import locate
    from rlds_dataset_mod.viewer.app import make_app
    from rlds_dataset_mod.viewer.command import ModifyCommand
    from rlds_dataset_mod.viewer.drop_list import DropList
    from rlds_dataset_mod.viewer.identities import LiveIdentities
    from rlds_dataset_mod.viewer.live_scan import LiveScan, without_mods
    from rlds_dataset_mod.viewer.playback import Playback
    from rlds_dataset_mod.viewer.server import open_server

    pipeline = open_for_scan(arguments, console)
    if pipeline.chain.is_sequential:
        console.warn("a mod carries state between episodes, which it sees here in the order you open them.")
    plain = without_mods(pipeline)  # The list and its findings describe the source.
    roles = roles_of(arguments, plain)
    saved = read_scan(locate(arguments.scan), pipeline.source, console) if arguments.scan else None
    # The port comes first, so that a taken one is not found after a long first pass.
    with open_server(arguments.port) as server:
        pipeline = pipeline.decided()
        identities = LiveIdentities(pipeline.source, console)
        scan = LiveScan(
            plain, roles, identities, deep=arguments.deep, keeps_common=arguments.all_findings, saved=saved
        )
        flags = {name: getattr(arguments, name) for name in PIPELINE_FLAGS}
        drop_list = DropList(pipeline, ModifyCommand(pipeline, flags), scan, identities)
        playback = Playback(pipeline, roles)
        server.set_app(make_app(pipeline, arguments.mods or "", scan, identities, playback, drop_list))
        identities.start()
        scan.start()
        try:
            yield server
        finally:
            identities.stop()
            scan.stop()

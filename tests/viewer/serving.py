"""Runs `rlds-mod view` as a user does, and speaks to it."""

import argparse
import http.client
import json
import re
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager

from rlds_dataset_mod.cli import view
from rlds_dataset_mod.console import Console
from tests.support import command_line


class Viewer:
    def __init__(self, port, pid=None):
        self.pid, self.port, self.url = pid, port, f"http://127.0.0.1:{port}/"

    def request(self, path, method="GET", body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            response.content = response.read()
        return response

    def json(self, path):
        return json.loads(self.request(path).content)

    def finished_scan(self):
        while not (news := self.json("/api/scan?rows=0&version=0"))["done"]:
            time.sleep(0.05)
        return news


@contextmanager
def serving(*words, port=0):
    """In this process, which spares it the imports."""
    parser = argparse.ArgumentParser()
    view.add_arguments(parser)
    arguments = parser.parse_args([*map(str, words), f"--port={port}", "--n_workers=1"])
    with view.open_viewer(arguments, Console()) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield Viewer(server.server_port)
        finally:
            server.shutdown()


@contextmanager
def serving_in_a_process(*words):
    command = command_line("view", *words, port=0, n_workers=1)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"Open http://127\.0\.0\.1:(\d+)/", line) for line in process.stdout)
            yield Viewer(int(next(filter(None, addresses))[1]), process.pid)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

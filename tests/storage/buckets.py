"""Buckets on real servers on loopback, each seen by the product through a proxy and by tests directly."""

import asyncio
import functools
import logging
import os
import socket
import time
import types
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from rlds_dataset_mod.storage import locate, retries, stores
from tests.storage.proxy import Proxy


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Bucket:
    def __init__(self):
        self.name = f"bucket-{uuid.uuid4().hex[:8]}"
        self.url, self.proxy = f"{self.protocol}://{self.name}", Proxy(self.port())

    def __truediv__(self, key):
        return locate(f"{self.url}/{key}")

    def upload(self, folder, prefix):
        for path in Path(folder).iterdir():
            self.put(f"{prefix}/{path.name}", path.read_bytes())

    def download(self, prefix, folder):
        Path(folder).mkdir(parents=True)
        for key in self.keys(f"{prefix}/"):
            Path(folder, key.removeprefix(f"{prefix}/")).write_bytes(self.get(key))
        return Path(folder)


class GoogleBucket(Bucket):
    protocol, variable = "gs", "STORAGE_EMULATOR_HOST"

    @staticmethod
    @functools.cache
    def port():
        emulator = pytest.importorskip("gcp_storage_emulator.server")
        server = emulator.create_server("127.0.0.1", port := free_port(), in_memory=True)
        server._api.daemon = True
        server.start()
        return port

    def call(self, method, path, **arguments):
        with self.proxy.upstream_turn:
            response = requests.request(method, f"http://127.0.0.1:{self.port()}/{path}", **arguments)
        response.raise_for_status()
        return response

    def create(self):
        self.call("POST", "storage/v1/b", json={"name": self.name})

    def put(self, key, data):
        query = {"uploadType": "media", "name": key}
        self.call("POST", f"upload/storage/v1/b/{self.name}/o", params=query, data=data)

    def get(self, key):
        return self.call("GET", f"storage/v1/b/{self.name}/o/{quote(key, safe='')}?alt=media").content

    def delete(self, key):
        self.call("DELETE", f"storage/v1/b/{self.name}/o/{quote(key, safe='')}")

    def keys(self, prefix=""):
        items = self.call("GET", f"storage/v1/b/{self.name}/o").json()["items"]
        return sorted(item["name"] for item in items if item["name"].startswith(prefix))


class AmazonBucket(Bucket):
    protocol, variable = "s3", "AWS_ENDPOINT_URL"

    @staticmethod
    @functools.cache
    def port():
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        moto = pytest.importorskip("moto.server")
        moto.ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False).start()
        return port

    @classmethod
    @functools.cache
    def client(cls):
        return pytest.importorskip("boto3").client("s3", endpoint_url=f"http://127.0.0.1:{cls.port()}")

    def call(self, method, **arguments):
        with self.proxy.upstream_turn:
            return getattr(self.client(), method)(Bucket=self.name, **arguments)

    def create(self):
        self.call("create_bucket")

    def put(self, key, data):
        self.call("put_object", Key=key, Body=data, ACL="public-read")

    def get(self, key):
        return self.call("get_object", Key=key)["Body"].read()

    def delete(self, key):
        self.call("delete_object", Key=key)

    def keys(self, prefix=""):
        return [item["Key"] for item in self.call("list_objects_v2", Prefix=prefix).get("Contents", [])]


@contextmanager
def open_bucket(protocol, monkeypatch):
    pytest.importorskip({"gs": "gcsfs", "s3": "s3fs"}[protocol])
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "FSSPEC_"))]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, "/nonexistent")
    monkeypatch.setattr(stores, "_stores", {})
    _shorten_pauses(protocol, monkeypatch)
    bucket = {"gs": GoogleBucket, "s3": AmazonBucket}[protocol]()
    monkeypatch.setenv(bucket.variable, bucket.proxy.url)
    bucket.create()
    try:
        yield bucket
    finally:
        bucket.proxy.shutdown()
        bucket.proxy.server_close()


def _shorten_pauses(protocol, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
    if protocol == "gs":
        hurried = {**vars(asyncio), "sleep": lambda seconds: asyncio.sleep(0)}
        monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(**hurried))
    else:
        monkeypatch.setattr("botocore.retryhandler.random", types.SimpleNamespace(random=lambda: 0.001))

import pytest

from tests.storage.buckets import open_bucket


@pytest.fixture(params=["gs", "s3"])
def bucket(request, monkeypatch):
    with open_bucket(request.param, monkeypatch) as opened:
        yield opened

"""Publishing and the remote cache, on a real S3-compatible server."""

import boto3
import pytest
from support.backends import BackendContract, watched_store
from support.http import free_port
from support.remote_cache import RemoteCacheContract, get, put

from cuwheels.fetch.stores import open_store


class TestPublishing(BackendContract):
    @pytest.fixture
    def service(self, bucket, monkeypatch):
        return watched_store(bucket, monkeypatch)


def test_a_cdn_keeps_a_page_only_briefly(bucket):
    open_store(bucket).write("index.html", b"")
    name, _, prefix = bucket.removeprefix("s3://").partition("/")
    found = boto3.client("s3").head_object(Bucket=name, Key=f"{prefix}/index.html".lstrip("/"))
    assert found["CacheControl"] == "max-age=60"


class TestRemoteCache(RemoteCacheContract):
    @pytest.fixture
    def store(self, bucket):
        return open_store(bucket)

    def test_a_missing_bucket_or_server_is_only_a_warning(self, bucket, machine, monkeypatch):
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        assert "NoSuchBucket" in machine("a", open_store(f"{bucket}x"), put)[1]
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        found, warning = machine("b", open_store(bucket), get)
        assert found is None
        assert "reading failed: Could not connect" in warning

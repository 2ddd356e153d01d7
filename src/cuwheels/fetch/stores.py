"""A directory or an S3-compatible bucket, as a place to keep files by name."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from cuwheels.errors import BadInput, needs_extra
from cuwheels.util import atomic_path, file_digest, write_atomically

PLAIN_TEXT = "text/plain; charset=utf-8"
CONTENT_TYPES = {
    ".html": "text/html",
    ".json": "application/json",
    ".txt": PLAIN_TEXT,
    ".md": PLAIN_TEXT,
    "": PLAIN_TEXT,
}


class Forbidden(OSError):
    """A 403. A bucket answers so for a missing file too, unless the caller may list it."""


class Store(Protocol):
    """Files by name. Any failure is an OSError; a name that is absent is no failure."""

    def read(self, name: str) -> bytes | None: ...

    def read_part(self, name: str, offset: int, size: int) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...

    def size(self, name: str) -> int | None: ...

    def upload(self, name: str, file: Path) -> None: ...

    def digest(self, name: str) -> str | None:
        """The sha256 of what it really holds."""


def open_store(location: str) -> Store:
    url = urlsplit(location)
    if url.scheme == "s3" and url.netloc:
        return S3Store(url.netloc, url.path.strip("/"))
    if url.scheme == "file":
        return DirectoryStore(Path(unquote(url.path)))
    if "://" in location or not location:
        raise BadInput(
            f"'{url.scheme}://' is not a store.", "Give a directory or s3://BUCKET/PREFIX."
        )
    return DirectoryStore(Path(location).expanduser().absolute())


def hosted_repository(location: str) -> tuple[str, str] | None:
    """The service and the OWNER/NAME of an hf:// or github:// location."""
    service, is_url, repository = location.partition("://")
    if not is_url or service not in ("hf", "github"):
        return None
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise BadInput(f"{location} names no repository.", f"Write {service}://OWNER/NAME.")
    return service, repository


def release_asset(path: str) -> tuple[str, str]:
    """Where GitHub holds a published file: a release's tag, and an asset's name."""
    return f"wheels-{path.partition('/')[0]}", path.rpartition("/")[2]


@dataclass(frozen=True)
class DirectoryStore:
    path: Path

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def read_part(self, name: str, offset: int, size: int) -> bytes | None:
        try:
            with (self.path / name).open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    def size(self, name: str) -> int | None:
        try:
            return (self.path / name).stat().st_size
        except FileNotFoundError:
            return None

    def upload(self, name: str, file: Path) -> None:
        with atomic_path(self.path / name) as partial:
            shutil.copyfile(file, partial)

    def digest(self, name: str) -> str | None:
        if self.size(name) is None:
            return None
        return file_digest(self.path / name)


class S3Store:
    """A bucket, reached with boto3's own settings. With no credentials it is anonymous."""

    def __init__(self, bucket: str, prefix: str) -> None:
        with needs_extra("s3", "An S3 store"):
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        config = Config(
            connect_timeout=10,
            read_timeout=30,
            retries={"mode": "standard"},
            max_pool_connections=32,
            # Many compatible servers refuse the newer checksum headers.
            request_checksum_calculation="when_required",
        )
        try:
            session = boto3.Session()
            if session.get_credentials() is None:
                config = config.merge(Config(signature_version=UNSIGNED))
            self._client = session.client("s3", config=config)
        except (BotoCoreError, ValueError) as error:
            raise BadInput(f"s3://{bucket}: {error}", "Correct your AWS settings.") from None

    def read(self, name: str) -> bytes | None:
        with self._request():
            return self._client.get_object(Bucket=self._bucket, Key=self._key(name))["Body"].read()
        return None

    def read_part(self, name: str, offset: int, size: int) -> bytes | None:
        with self._request():
            span = f"bytes={offset}-{offset + size - 1}"
            part = self._client.get_object(Bucket=self._bucket, Key=self._key(name), Range=span)
            return part["Body"].read()
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._request(may_be_absent=False):
            kind = CONTENT_TYPES.get(Path(name).suffix, "application/octet-stream")
            self._client.put_object(
                Bucket=self._bucket,
                Key=self._key(name),
                Body=content,
                ContentType=kind,
                CacheControl="max-age=60",  # or a CDN would serve a replaced page for a day
            )

    def size(self, name: str) -> int | None:
        with self._request():
            head = self._client.head_object(Bucket=self._bucket, Key=self._key(name))
            return head["ContentLength"]
        return None

    def upload(self, name: str, file: Path) -> None:
        with self._request(may_be_absent=False):
            self._client.upload_file(str(file), self._bucket, self._key(name))

    def digest(self, name: str) -> str | None:
        with self._request():
            body: Any = self._client.get_object(Bucket=self._bucket, Key=self._key(name))["Body"]
            return hashlib.file_digest(body, "sha256").hexdigest()
        return None

    def _key(self, name: str) -> str:
        return self._prefix + name

    @contextmanager
    def _request(self, may_be_absent: bool = True) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if may_be_absent and code in ("AccessDenied", "403"):
                raise Forbidden(str(error)) from None
            if not (may_be_absent and code in ("NoSuchKey", "404")):
                raise OSError(str(error)) from None
        except (Boto3Error, BotoCoreError) as error:
            raise OSError(str(error)) from None

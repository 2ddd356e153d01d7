"""The wheels of a package that a site, a plain index or a folder offers."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import requests
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cuwheels.errors import BadInput, CheckFailed
from cuwheels.files import file_digest
from cuwheels.inputs.download import TIMEOUT, fetch_url, project_files
from cuwheels.inputs.network import retried, without_logins
from cuwheels.release.listing import LISTING_FILE, Entry, read_listing
from cuwheels.spec.report import report_beside


@dataclass(frozen=True)
class Offered:
    file: str
    url: str
    sha256: str | None
    entry: Entry | None = None
    """What a site's listing says, which can rule the wheel out with no download."""

    def fetch(self, folder: Path) -> Path:
        path = folder / self.file
        retried(self.file, lambda: fetch_url(self.url, path))
        if self.sha256 not in (None, digest := file_digest(path)):
            raise CheckFailed(
                f"The sha256 of {self.file} is {digest}, but its index says {self.sha256}.",
                "Nothing was installed. Try again, and then tell whoever publishes it.",
            )
        return path


def offered(index: str, project: str) -> list[Offered]:
    base = (index if "://" in index else Path(index).expanduser().absolute().as_uri()).rstrip("/")
    folder = Path(url2pathname(urlsplit(base).path)) if base.startswith("file:") else None
    if not (folder.is_dir() if folder else base.startswith(("http://", "https://"))):
        raise BadInput(f"{without_logins(index)} is no folder or URL.", "Check --index.")
    if content := _listing(base, folder):
        entries = [
            e for e in read_listing(content, without_logins(index)).wheels if e.yanked is None
        ]
        found = [Offered(e.file, e.url or f"{base}/{quote(e.path)}", e.sha256, e) for e in entries]
    else:
        found = _in_folder(folder) if folder else _on_index(base, project)
    return [each for each in found if _project_of(each.file) == project]


def _listing(base: str, folder: Path | None) -> bytes | None:
    if folder:
        return (folder / LISTING_FILE).read_bytes() if (folder / LISTING_FILE).exists() else None
    answer = retried("the index", lambda: requests.get(f"{base}/{LISTING_FILE}", timeout=TIMEOUT))
    # A plain index may answer with the page of a project by that name.
    return answer.content if answer.ok and b'"wheels"' in answer.content[:4096] else None


def _in_folder(folder: Path) -> list[Offered]:
    wheels = sorted([*folder.glob("*.whl"), *folder.glob("*/*.whl")])
    return [
        Offered(wheel.name, wheel.as_uri(), report_beside(wheel).get("sha256")) for wheel in wheels
    ]


def _on_index(base: str, project: str) -> list[Offered]:
    files = project_files(project, "wheel", base)
    return [Offered(f.filename, f.url, f.digests.get("sha256")) for f in files if not f.is_yanked]


def _project_of(file: str) -> str | None:
    with suppress(InvalidWheelFilename):
        return parse_wheel_filename(file)[0] if Path(file).name == file else None
    return None

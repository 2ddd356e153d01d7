"""A Hugging Face model repository. It holds the wheels and a card, and serves no index."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token, hf_hub_url
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile

from cuwheels.errors import BadInput
from cuwheels.model.listing import LISTING_FILE, Listing
from cuwheels.publish.pages import BuildCommands, markdown, plain_files
from cuwheels.publish.pylock import Pylocks
from cuwheels.util import file_digest

CARD_HEAD = "---\ntags:\n- wheels\n- cuda\n---\n"
FILES_AT_ONCE = 50  # the Hub advises fewer than 100 in a commit


class HuggingFace:
    largest_file = 50 * 10**9
    most_wheels = 4999  # a directory takes 10,000 files, and each wheel has its metadata beside it

    def __init__(self, repository: str) -> None:
        self.name = f"hf://{repository}"
        self._repository = repository
        self._api = HfApi()
        self._exists = False

    def check_writable(self) -> None:
        if not get_token():
            raise BadInput(f"{self.name} needs a token that can write.", "Set HF_TOKEN.")
        with _as_os_errors():
            self._ensure_repository()
            self._api.auth_check(self._repository, write=True)

    def is_private(self) -> bool:
        with _as_os_errors():
            return bool(self._api.repo_info(self._repository).private)

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def read_listing(self) -> bytes | None:
        return self.read(LISTING_FILE)

    def read(self, path: str) -> bytes | None:
        with (
            _as_os_errors(),
            suppress(RepositoryNotFoundError, RemoteEntryNotFoundError),
            self._downloaded(path) as file,
        ):
            return file.read_bytes()
        return None

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        found = {}
        with _as_os_errors(), suppress(RepositoryNotFoundError):
            for batch in _batches(list(paths)):
                for file in self._api.get_paths_info(self._repository, batch):
                    if isinstance(file, RepoFile):
                        found[file.path] = file.lfs.sha256 if file.lfs else self._hash(file.path)
        return found

    def upload(self, files: dict[str, Path]) -> None:
        for batch in _batches(list(files)):
            self._commit("Add files", {path: files[path] for path in batch})

    def write(self, path: str, content: bytes) -> None:
        self._commit(f"Update {path}", {path: content})

    def url(self, path: str) -> str:
        return hf_hub_url(self._repository, path, endpoint=self._api.endpoint)

    def write_index(self, listing: Listing, pylocks: Pylocks, commands: BuildCommands) -> None:
        card = CARD_HEAD + markdown(listing, pylocks, commands, hf_repository=self._repository)
        files = {LISTING_FILE: listing.to_bytes(), "README.md": card.encode()}
        self._commit("Update the index", files | plain_files(listing, pylocks))

    def _commit(self, message: str, files: dict[str, Path] | dict[str, bytes]) -> None:
        additions = [CommitOperationAdd(path, content) for path, content in files.items()]
        with _as_os_errors():
            self._ensure_repository()
            self._api.create_commit(self._repository, additions, commit_message=message)

    def _ensure_repository(self) -> None:
        """Creating has a low limit of its own, also where the repository exists."""
        if not (self._exists or self._api.repo_exists(self._repository)):
            self._api.create_repo(self._repository, exist_ok=True)
        self._exists = True

    def _hash(self, path: str) -> str:
        with self._downloaded(path) as file:
            return file_digest(file)

    @contextmanager
    def _downloaded(self, path: str) -> Iterator[Path]:
        """Download past the client's cache, which would answer for a Hub that is down."""
        with tempfile.TemporaryDirectory() as empty:
            yield Path(self._api.hf_hub_download(self._repository, path, cache_dir=empty))


def _batches(paths: list[str]) -> list[list[str]]:
    return [paths[at : at + FILES_AT_ONCE] for at in range(0, len(paths), FILES_AT_ONCE)]


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no base class
        token = get_token()
        raise OSError(str(error).replace(token, "***") if token else str(error)) from None

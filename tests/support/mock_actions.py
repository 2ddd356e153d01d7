"""Mocks of GitHub's own actions, which cannot be fetched: `python -m support.mock_actions NAME`.

Their inputs are in INPUTS, as JSON. MOCK_GITHUB is a directory that stands for GitHub's storage.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote, unquote

from support.caches import private_cache

INPUTS = {
    "setup-python": ["python-version", "update-environment"],
    "cache/restore": ["path", "key", "restore-keys"],
    "cache/save": ["path", "key"],
    "checkout": ["persist-credentials", "ref", "fetch-depth"],
    "upload-artifact": ["name", "path", "if-no-files-found", "compression-level", "retention-days"],
    "download-artifact": ["pattern", "path", "merge-multiple", "run-id", "github-token"],
    "attest-build-provenance": ["subject-path"],
    "configure-pages": [],
    "upload-pages-artifact": ["name", "path"],
    "deploy-pages": ["artifact_name"],
}


def stored(*parts):
    return Path(os.environ["MOCK_GITHUB"], *parts)


def artifacts(run=""):
    return stored("artifacts", run or os.environ["GITHUB_RUN_ID"])


def append(variable, line):
    with Path(os.environ[variable]).open("a") as file:
        print(line, file=file)


def checkout(given):
    subprocess.run(["git", "clone", "--quiet", stored("repository"), "."], check=True)
    subprocess.run(["git", "checkout", "--quiet", given["ref"] or "main"], check=True)


def set_up(given):
    """The checkout's own cuwheels if it has one, with no compile result."""
    append("GITHUB_ENV", f"PYTHONPATH={Path.cwd() / 'src'}")
    append("GITHUB_ENV", f"CUWHEELS_CACHE={private_cache(Path.cwd().with_name('cache')).root}")


def setup_python(given):
    pass


def cache_save(given):
    shutil.copytree(given["path"], stored("cache", quote(given["key"], safe="")))


def cache_restore(given):
    start = given["restore-keys"]
    found = [path for path in stored("cache").glob("*") if unquote(path.name).startswith(start)]
    if newest := max(found, key=lambda path: path.stat().st_ctime, default=None):
        shutil.copytree(newest, given["path"], dirs_exist_ok=True)
        append("GITHUB_OUTPUT", f"cache-matched-key={unquote(newest.name)}")


def upload_artifact(given):
    directory, *others = given["path"].split()
    left_out = {path for glob in others for path in Path().glob(glob.removeprefix("!"))}
    if not {*filter(Path.is_file, [Path(directory), *Path(directory).rglob("*")])} - left_out:
        return
    if Path(directory).is_file():
        (artifacts() / given["name"]).mkdir(parents=True)
        shutil.copy(directory, artifacts() / given["name"])
        return

    def ignore(top, names):
        return [name for name in names if Path(top, name) in left_out]

    shutil.copytree(directory, artifacts() / given["name"], ignore=ignore)


def download_artifact(given):
    if given["run-id"] and stored("expired").exists():
        sys.exit("Artifact has expired")
    # With no token, the real one looks in its own run whatever `run-id` says.
    for artifact in artifacts(given["github-token"] and given["run-id"]).glob("*"):
        if fnmatchcase(artifact.name, given["pattern"]):
            own = "" if given["merge-multiple"] == "true" else artifact.name
            shutil.copytree(artifact, Path(given["path"], own), dirs_exist_ok=True)


def attest_build_provenance(given):
    subjects = list(Path().glob(given["subject-path"]))
    assert subjects
    for path in subjects:
        stored("attested", path.name).touch()


def configure_pages(given):
    append("GITHUB_OUTPUT", f"base_url={os.environ['MOCK_PAGES_URL']}")


def upload_pages_artifact(given):
    upload_artifact(given)
    append("GITHUB_OUTPUT", f"artifact_id={os.environ['GITHUB_RUN_ID']}")


def deploy_pages(given):
    """A second deployment of one commit succeeds, and changes nothing."""
    marker = stored(f"deployed-{os.environ['GITHUB_SHA']}")
    if not marker.exists():
        marker.touch()
        serve_pages(artifacts() / given["artifact_name"], stored("pages"))


def serve_pages(artifact, pages):
    shutil.rmtree(pages, ignore_errors=True)
    shutil.copytree(artifact, pages)


if __name__ == "__main__":
    globals()[re.sub("[-/]", "_", sys.argv[1])](json.loads(os.environ.get("INPUTS", "{}")))

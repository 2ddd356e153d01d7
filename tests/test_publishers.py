"""Each target through its real client. The wheels are made up, so nothing is verified here."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import fake_services
import huggingface_hub
import pytest
import requests
from fake_services import TOKEN
from support import RECORD, Quiet, fake_service, made_up_wheel

from cuwheels.cache import Cache
from cuwheels.cli.destination import Pages
from cuwheels.errors import CheckFailed, PublishFailed
from cuwheels.pipeline.candidates import Known
from cuwheels.pipeline.publishing import publish
from cuwheels.release.local import wheels_in
from cuwheels.release.targets import github, hugging_face, open_target
from cuwheels.release.uploading import published
from cuwheels.stores import Bucket, Folder

VERSION = "1.0+torch2.12.0.cu133"
PAGES = "https://pages.example.invalid"


@pytest.fixture
def service(request, monkeypatch, tmp_path):
    """With `to`, `breaks` and `uploaded`, whatever its kind."""
    kinds = {"github": fake_services.GitHub, "hf": fake_services.Hub}
    with ExitStack() as stack:
        if request.param in kinds:
            service = stack.enter_context(fake_service(kinds[request.param]()))
            service.to = f"{request.param}://me/wheels"
            for name in ("GH_TOKEN", "HF_TOKEN"):
                monkeypatch.setenv(name, TOKEN)
            monkeypatch.setenv("GITHUB_API_URL", service.url)
            monkeypatch.setattr(github, "SECONDS_BETWEEN_WRITES", None)
            monkeypatch.setattr(hugging_face, "FILES_AT_ONCE", 2)
            monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", service.url)
            template = service.url + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
            monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
        else:
            service, is_folder = fake_services.Service(), request.param == "folder"
            service.to = str(tmp_path / "to") if is_folder else request.getfixturevalue("bucket")
            store = Folder if is_folder else Bucket

            def upload(self, name, file, real=store.upload):
                if service.breaks(Path(name).name):
                    raise ConnectionResetError("the connection was cut")
                real(self, name, file)
                service.uploaded.append(Path(name).name)

            monkeypatch.setattr(store, "upload", upload)
        yield service


def each(*kinds):
    marked = [pytest.param(k, marks=[pytest.mark.toolchain] * (k == "s3")) for k in kinds]
    return pytest.mark.parametrize("service", marked, indirect=True)


every_service = each("folder", "s3", "hf", "github")


@pytest.fixture
def run(service, tmp_path):
    for name in "abc":
        made_up_wheel(tmp_path / "dist", name, VERSION, RECORD)

    def run(dry_run=False, **limits):
        site = str(tmp_path / "site") if service.url else None
        to = Pages(url=PAGES).destination(service.to, site, dry_run)
        vars(to.target).update(limits)
        dist, cache = tmp_path / "dist", Cache(tmp_path / "cache")
        return publish(wheels_in(dist), dist, to, Known(), None, cache, Quiet())[1]

    return run


def listed(service):
    return [entry.project for entry in published(open_target(service.to)).wheels]


@every_service
def test_a_failure_midway_leaves_no_index_and_a_second_run_completes_it(service, run, tmp_path):
    service.breaks = lambda name: name.startswith("b-")
    with pytest.raises(PublishFailed):
        run()
    assert (listed(service), len(service.uploaded)) == ([], 2)
    service.breaks = lambda name: False
    assert (len(run()), run(), listed(service)) == (3, [], ["a", "b", "c"])
    wheels = [name for name in service.uploaded if name.endswith(".whl")]
    assert wheels == [path.name for path in wheels_in(tmp_path / "dist")]

    for path in wheels_in(tmp_path / "dist"):
        path.unlink()
    made_up_wheel(tmp_path / "dist", "d", VERSION, RECORD)
    assert (len(run()), listed(service)) == (1, ["a", "b", "c", "d"])


@every_service
def test_other_bytes_are_refused_even_before_they_are_listed(service, run, tmp_path):
    service.breaks = lambda name: name.startswith("b-")
    with pytest.raises(PublishFailed):
        run()
    made_up_wheel(tmp_path / "dist", "a", VERSION, RECORD, cuda="13.3.1")
    with pytest.raises(CheckFailed, match=r"other bytes as .*/a-1\.0"):
        run()


@every_service
def test_a_dry_run_or_a_limit_uploads_nothing(service, run):
    assert len(run(dry_run=True)) == 3
    for limit in ({"largest_file": 100}, {"most_wheels": 2}):
        with pytest.raises(CheckFailed, match="too-large"):
            run(**limit)
    assert (service.uploaded, listed(service)) == ([], [])


@each("hf", "github")
def test_the_pages_link_to_the_wheels_and_their_metadata(service, run, tmp_path):
    entry = run()[0]
    page = (tmp_path / f"site/{entry.index}/simple/a/index.html").read_text()
    assert f'href="{entry.url}#sha256=' in page and "%2B" in entry.url
    assert requests.get(entry.url).content == (tmp_path / "dist" / entry.file).read_bytes()
    assert "Name: a" in requests.get(f"{entry.url}.metadata").text
    assert not list((tmp_path / "site").rglob("*.whl"))


@each("hf", "github")
def test_a_refused_token_is_not_repeated(service, run, monkeypatch):
    for name in ("GH_TOKEN", "HF_TOKEN"):
        monkeypatch.setenv(name, "another-secret")
    with pytest.raises(PublishFailed, match="401") as failure:
        run()
    assert "another-secret" not in failure.value.message


@each("hf")
def test_the_cards_download_command_works(service, run, tmp_path):
    entry = run()[0]
    card = service.files["README.md"].decode()
    command = next(line for line in card.splitlines() if line.startswith("hf download"))
    env = {"HF_ENDPOINT": service.url, "HF_HOME": tmp_path, "PATH": Path(sys.executable).parent}
    env |= {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env)
    assert (tmp_path / entry.path).stat().st_size == entry.size


@each("github")
def test_an_asset_that_github_renamed_stops_the_release(service, run):
    service.rename = lambda name: name.replace("+", ".")
    with pytest.raises(PublishFailed, match="renamed, lost or changed"):
        run()
    assert listed(service) == []


@each("github")
def test_the_old_listing_stays_until_the_new_one_is_whole(service, run, tmp_path):
    run()
    made_up_wheel(tmp_path / "dist", "d", VERSION, RECORD)
    service.breaks = lambda name: name.endswith(".json")
    with pytest.raises(PublishFailed):
        run()
    assert listed(service) == ["a", "b", "c"]
    failures = iter([True])
    service.breaks = lambda name: next(failures, False)  # one 502 is tried again
    assert (len(run()), "d 1.0" in service.notes["wheels-torch2.12.0-cu133"]) == (1, True)
    assert [name for tag, name, _ in service.assets.values() if tag == "wheels"] == [
        "wheels-2.json"
    ]

"""Each target through its real client. The wheels are made up, so nothing is verified here."""

import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub
import pytest
import requests
from support import mock_services
from support.backends import (
    PAGES,
    VERSION,
    BackendContract,
    add_results_of,
    listed,
    publisher,
    watched_store,
)
from support.commands import in_process
from support.http import mock_service
from support.mock_services import TOKEN
from support.results import download, read_back
from support.wheels import RECORD, made_up_wheel

from cuwheels.cache import Cache
from cuwheels.compiler.remote.store import RemoteCache, open_remote
from cuwheels.compiler.step_cache import shared_name
from cuwheels.context import Context
from cuwheels.errors import PublishFailed
from cuwheels.publish import github_api, release
from cuwheels.publish.backends import github, hugging_face, open_backend
from cuwheels.publish.entries import GivenFiles


@pytest.fixture
def service(request, monkeypatch, tmp_path):
    """With `to`, `breaks` and `uploaded`, whatever its kind."""
    if request.param == "directory":
        yield watched_store(str(tmp_path / "to"), monkeypatch)
        return
    kinds = {"github": mock_services.GitHub, "hf": mock_services.Hub}
    with mock_service(kinds[request.param]()) as service:
        service.to = f"{request.param}://me/wheels"
        for name in ("GH_TOKEN", "HF_TOKEN"):
            monkeypatch.setenv(name, TOKEN)
        monkeypatch.setenv("GITHUB_API_URL", service.url)
        monkeypatch.setenv("HF_ENDPOINT", service.url)
        monkeypatch.setattr(github_api, "SECONDS_BETWEEN_WRITES", 0)
        monkeypatch.setattr(hugging_face, "FILES_AT_ONCE", 2)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", service.url)
        template = service.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
        yield service


@pytest.fixture
def run(service, tmp_path):
    return publisher(service, tmp_path)


def each(*kinds):
    return pytest.mark.parametrize("service", kinds, indirect=True)


@each("directory", "hf", "github")
class TestBackend(BackendContract):
    pass


@each("hf", "github")
def test_the_pages_link_to_the_wheels_and_their_metadata(service, run, tmp_path):
    entry = run()[0]
    page = (tmp_path / f"site/{entry.index}/simple/a/index.html").read_text()
    assert f'href="{entry.url}#sha256=' in page
    assert "%2B" in entry.url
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
    assert len(run()) == 1
    assert "d 1.0" in service.notes["wheels-torch2.12.0-cu133"]
    assert [name for tag, name, _ in service.assets.values() if tag == "wheels"] == [
        "wheels-2.json"
    ]


@each("github")
def test_immutable_releases_are_found_out_with_no_tag_of_ours_used_up(service, run):
    service.is_immutable = True
    with pytest.raises(PublishFailed) as failure:
        run()
    assert "Enable release immutability" in failure.value.fix
    assert service.tags == set()


@each("github")
def test_an_upload_waits_as_long_as_it_is_told(service, run, monkeypatch):
    service.retry_after = ["7"]
    pauses = []
    monkeypatch.setattr(github.time, "sleep", pauses.append)
    assert len(run()) == 3
    assert 7 in pauses


@each("github")
def test_a_rate_limit_that_names_no_time_is_waited_out(service, run, monkeypatch):
    service.too_many = 2
    pauses = []
    monkeypatch.setattr(github.time, "sleep", pauses.append)
    assert len(run()) == 3
    assert pauses.count(60) == 2


@each("github")
def test_a_list_of_assets_that_lags_loses_no_upload(service, run):
    service.lag = 2
    assert len(run()) == 3
    service.lag = 0
    assert listed(service) == ["a", "b", "c"]


@each("github")
def test_an_upload_that_gets_no_answer_ends(service, run, monkeypatch):
    monkeypatch.setattr(github_api, "TIMEOUT", 1)
    monkeypatch.setattr(github, "UPLOAD_ATTEMPTS", 1)
    service.breaks = lambda name: threading.Event().wait(3)
    with pytest.raises(PublishFailed, match="timed out"):
        run()


@each("github")
def test_the_assets_are_not_listed_again_for_each_upload(service, run, tmp_path):
    for number in range(20):
        made_up_wheel(tmp_path / "dist", f"more{number}", VERSION, RECORD)
    run()
    assert service.times_listed < 10


@each("directory", "hf", "github")
def test_what_another_run_published_meanwhile_stays_listed(service, run, tmp_path, monkeypatch):
    other = made_up_wheel(tmp_path / "other", "d", VERSION, RECORD)

    def publish_the_other(*arguments, real=release.check_capacity):
        monkeypatch.setattr(release, "check_capacity", real)
        assert publish_alone(service, other, tmp_path)

    monkeypatch.setattr(release, "check_capacity", publish_the_other)
    run()
    assert sorted(listed(service)) == ["a", "b", "c", "d"]


def publish_alone(service, wheel, tmp_path):
    to = release.Destination(open_backend(service.to), url="https://example.invalid")
    ctx = Context(Cache(tmp_path / "cache"))
    return release.publish_wheels([wheel], wheel.parent, to, GivenFiles(), None, ctx)[1]


@each("hf", "github")
def test_the_pages_can_be_written_again_from_the_service(service, run, tmp_path):
    entry = run()[0]
    assert in_process("pages", service.to, "--out", tmp_path / "again", "--url", PAGES).code == 0
    for name in ("simple/a/index.html", "constraints.txt", "pylock.py312.toml"):
        first, again = (tmp_path / site / entry.index / name for site in ("site", "again"))
        assert again.read_text() == first.read_text()


@each("hf", "github")
def test_compile_results_are_read_with_no_token_and_no_api(service, run, tmp_path):
    results = add_results_of("a", tmp_path)
    run(takes_results=True)
    service.requests.clear()
    assert read_back(service.to, [*results, "0" * 64]) == results
    assert not [path for path, _ in service.requests if path.startswith(("/api/", "/repos/"))]
    assert {token for _, token in service.requests} == {""}


@each("hf")
def test_the_hub_is_asked_twice_for_a_pack_however_many_results_are_read(service, run, tmp_path):
    results = add_results_of("a", tmp_path)
    run(takes_results=True)
    service.requests.clear()
    reader = RemoteCache(open_remote(service.to, "read"), print)
    for key in list(results) * 10:
        assert reader.download(shared_name("steps", key))
    asked = [path for path, _ in service.requests if path.endswith(".pack")]
    assert sum(path.startswith("/me/wheels/") for path in asked) == 2


@each("hf")
def test_the_hub_is_asked_to_create_a_repository_only_if_it_is_missing(service, run, tmp_path):
    run()
    made_up_wheel(tmp_path / "dist", "d", VERSION, RECORD)
    run()
    assert [path for path, _ in service.requests].count("/api/repos/create") == 1


@each("hf", "github")
def test_a_repository_with_no_compile_results_is_named(service, run):
    run()
    assert f"{service.to} has no compile results" in download(service.to, ["steps-v1/a"])[1]


@each("hf", "github")
def test_the_card_and_the_pages_name_the_repository_as_a_remote_cache(service, run, tmp_path):
    add_results_of("a", tmp_path)
    (entry, *_) = run(takes_results=True)
    option = f"--remote-cache {service.to}"
    in_process("pages", service.to, "--out", tmp_path / "again", "--url", PAGES)
    assert option in (tmp_path / "again/index.html").read_text()
    if service.to.startswith("hf"):
        assert option in service.files["README.md"].decode()
    else:
        assert option in service.notes[f"wheels-{entry.index}"]


@each("github")
@pytest.mark.parametrize(
    "order", [("index.zst", "index-spare.zst"), ("index-spare.zst", "index.zst")]
)
def test_failures_in_a_row_always_leave_an_index_of_results(service, run, tmp_path, order):
    results = add_results_of("a", tmp_path)
    run(takes_results=True)
    for wheel, broken in zip("de", order, strict=True):
        add_results_of(wheel, tmp_path)
        service.breaks = broken.__eq__
        with pytest.raises(PublishFailed):
            run(takes_results=True)
        assert read_back(service.to, results) == results


@each("hf")
def test_a_hub_that_looks_empty_may_be_private(service, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "set HF_TOKEN" in in_process("plan", "xformers", "--unpublished", service.to).stderr
    assert "Set HF_TOKEN" in in_process("preflight", "xformers", "--to", service.to).stderr
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert in_process("preflight", "xformers", "--to", service.to).code == 0

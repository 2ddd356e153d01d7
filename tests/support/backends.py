"""What every backend of `publish` has to do, for the tests of each to inherit."""

from dataclasses import replace
from pathlib import Path

import pytest

from cuwheels.build.dist import wheels_in
from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.errors import CheckFailed, PublishFailed
from cuwheels.fetch.stores import open_store
from cuwheels.publish.backends import open_backend
from cuwheels.publish.entries import GivenFiles
from cuwheels.publish.release import open_destination, publish_wheels
from cuwheels.publish.upload import read_published
from support import mock_services
from support.results import made_up_results, read_back, write_report
from support.wheels import RECORD, made_up_wheel

VERSION = "1.0+torch2.12.0.cu133"
PAGES = "https://pages.example.invalid"


def watched_store(to, monkeypatch):
    """A directory or a bucket, with `breaks` and `uploaded` as a mock service has them."""
    service = mock_services.Service()
    store = type(open_store(to))
    service.to = to

    def upload(self, name, file, real=store.upload):
        if service.breaks(Path(name).name):
            raise ConnectionResetError("the connection was cut")
        real(self, name, file)
        service.uploaded.append(Path(name).name)

    monkeypatch.setattr(store, "upload", upload)
    return service


def publisher(service, tmp_path):
    """Make up three wheels, and return a function that publishes them and lists the new ones."""
    for name in "abc":
        made_up_wheel(tmp_path / "dist", name, VERSION, RECORD)

    def run(dry_run=False, takes_results=False, **limits):
        site = str(tmp_path / "site") if service.url else None
        to = open_destination(service.to, site, PAGES)
        to = replace(to, dry_run=dry_run, takes_results=takes_results)
        vars(to.backend).update(limits)
        dist = tmp_path / "dist"
        ctx = Context(Cache(tmp_path / "cache"))
        return publish_wheels(wheels_in(dist), dist, to, GivenFiles(), None, ctx)[1]

    return run


def add_results_of(name, tmp_path, count=2):
    """Make up a wheel that `publisher` finds, and its compile results."""
    results = made_up_results(Cache(tmp_path / "cache"), name, count)
    write_report(made_up_wheel(tmp_path / "dist", name, VERSION, RECORD), results)
    return results


def packs_uploaded(service):
    return [name for name in service.uploaded if name.endswith(".pack")]


def listed(service):
    return [entry.project for entry in read_published(open_backend(service.to)).wheels]


class BackendContract:
    """A subclass comes with a `service` fixture."""

    @pytest.fixture
    def run(self, service, tmp_path):
        return publisher(service, tmp_path)

    def test_a_failure_midway_leaves_no_index_and_a_second_run_completes_it(
        self, service, run, tmp_path
    ):
        service.breaks = lambda name: name.startswith("b-")
        with pytest.raises(PublishFailed):
            run()
        assert listed(service) == []
        assert len(service.uploaded) == 2
        service.breaks = lambda name: False
        assert len(run()) == 3
        assert run() == []
        assert listed(service) == ["a", "b", "c"]
        wheels = [name for name in service.uploaded if name.endswith(".whl")]
        assert wheels == [path.name for path in wheels_in(tmp_path / "dist")]

        for path in wheels_in(tmp_path / "dist"):
            path.unlink()
        made_up_wheel(tmp_path / "dist", "d", VERSION, RECORD)
        assert len(run()) == 1
        assert listed(service) == ["a", "b", "c", "d"]

    def test_other_bytes_are_refused_even_before_they_are_listed(self, service, run, tmp_path):
        service.breaks = lambda name: name.startswith("b-")
        with pytest.raises(PublishFailed):
            run()
        made_up_wheel(tmp_path / "dist", "a", VERSION, RECORD, cuda="13.3.1")
        with pytest.raises(CheckFailed, match=r"other bytes as .*/a-1\.0"):
            run()

    def test_compile_results_are_split_to_fit_and_uploaded_once(self, service, run, tmp_path):
        results = add_results_of("a", tmp_path, count=6)
        run(takes_results=True, largest_file=4000)
        assert len(packs_uploaded(service)) == 2
        results |= add_results_of("d", tmp_path)
        run(takes_results=True, largest_file=4000)
        assert len(packs_uploaded(service)) == 3
        assert read_back(service.to, results) == results

    def test_a_failed_pack_leaves_the_earlier_results_usable(self, service, run, tmp_path):
        earlier = add_results_of("a", tmp_path)
        run(takes_results=True)
        later = add_results_of("d", tmp_path, count=6)
        service.breaks = lambda name: name.endswith(".pack") and len(packs_uploaded(service)) == 2
        with pytest.raises(PublishFailed):
            run(takes_results=True, largest_file=4000)
        assert read_back(service.to, earlier | later) == earlier
        assert "d" not in listed(service)
        service.breaks = lambda name: False
        run(takes_results=True, largest_file=4000)
        assert len(packs_uploaded(service)) == 3
        assert read_back(service.to, earlier | later) == earlier | later

    def test_a_dry_run_or_a_limit_uploads_nothing(self, service, run):
        assert len(run(dry_run=True)) == 3
        for limit in ({"largest_file": 100}, {"most_wheels": 2}):
            with pytest.raises(CheckFailed, match="too-large"):
                run(**limit)
        assert service.uploaded == []
        assert listed(service) == []

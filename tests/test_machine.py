import os

import pytest

from cuwheels.machine import usable_cores, usable_memory

V2 = {
    "own": "0::/pod/job",
    "pod/cpu.max": "250000 100000",
    "pod/job/cpu.max": "max 100000",
    "pod/memory.max": "9000",
    "pod/memory.stat": "anon 1000\nfile 7000",
    "pod/job/memory.max": "max",
}
# As in a container: the named cgroup is mounted as the root.
V1 = {
    "own": "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n2:pids:/",
    "cpu/cpu.cfs_quota_us": "250000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "9000",
    "memory/memory.stat": "total_cache 7000\ntotal_rss 1000",
}


@pytest.mark.parametrize("files", [V1, V2])
def test_the_tightest_limit_above_us_applies(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path, tmp_path / "own") == 8000
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert usable_cores(tmp_path, tmp_path / "own") == 3
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(2))
    assert usable_cores(tmp_path, tmp_path / "own") == 2

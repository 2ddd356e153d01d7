import os

import pynvml
import pytest

from cuwheels.machine import gpu_capabilities, usable_cores, usable_memory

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


@pytest.mark.parametrize(
    ("visible", "found"),
    [
        (None, ["7.5", "9.0", "12.0"]),
        ("3, 0", ["12.0", "7.5"]),
        ("GPU-2b", ["9.0"]),
        ("0,-1,2", ["7.5"]),
        ("", []),
    ],
)
def test_gpus_are_those_that_answer_and_that_cuda_may_see(monkeypatch, visible, found):
    def handle(index):
        if index == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return index

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 4)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", "GPU-{}b-c".format)
    capabilities = {0: (7, 5), 2: (9, 0), 3: (12, 0)}
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", capabilities.get)
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert gpu_capabilities() == found

import pynvml

from cuwheels.machine import read_hardware


def test_the_compatibility_package_counts_as_a_newer_driver(monkeypatch):
    answers = {"Init": None, "DeviceGetCount": 1, "DeviceGetHandleByIndex": None}
    answers |= {"DeviceGetCudaComputeCapability": (9, 0), "SystemGetDriverVersion": "535.1"}
    for name, answer in (answers | {"SystemGetCudaDriverVersion_v2": 13000}).items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    hardware = read_hardware(None, None)
    assert str(*hardware.gpus) == "9.0"
    assert hardware.driver == "535.1"
    assert hardware.branch == 580

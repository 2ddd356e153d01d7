import pytest
from support.commands import in_process

from cuwheels.machine import read_hardware
from cuwheels.model.facts import driver_for_ptx


def builds(*options):
    listed = in_process("matrix", *options, "--json").json["pairings"]
    return {(pairing["torch"], pairing["cuda"]): pairing["facts"] for pairing in listed}


def test_one_pairing_in_full():
    (facts,) = builds("--torch", "2.12.0", "--cuda", "12.6").values()
    assert {name: fact["value"] for name, fact in facts.items()} == {
        "python": "3.10 to 3.14; 3.14t experimental",
        "cudnn": "9.10.2.21",
        "nccl": "2.29.3",
        "archs_linux": "5.0 6.0 7.0 7.5 8.0 8.6 9.0",
        "archs_windows": "5.0 6.0 6.1 7.0 7.5 8.0 8.6 9.0",
        "minimum_driver": "525",
        "toolkit_driver_linux": "560.28.03",
        "toolkit_driver_windows": "560.76",
        "index": "https://download.pytorch.org/whl/cu126",
    }
    shown = in_process("matrix", "--torch", "2.12", "--cuda", "12.6").stdout
    assert [text for fact in facts.values() for text in fact.values() if text not in shown] == []


def test_every_value_has_a_source_and_the_rest_is_unknown():
    everything = builds()
    assert {torch for torch, _ in everything} == {f"2.{minor}" for minor in range(7, 17)}
    every_fact = [fact for facts in everything.values() for fact in facts.values()]
    assert len(every_fact) > len(everything)
    for fact in every_fact:
        if fact["status"] == "unknown":
            assert fact == dict.fromkeys(fact) | {"status": "unknown"}
        else:
            assert all(fact.values()), fact
    assert everything["2.16", "13.2"]["archs_windows"]["status"] == "unknown"


def test_the_wheel_wins_over_the_release_notes():
    assert builds()["2.11", "13.0"]["cudnn"]["value"] == "9.19.0.56"
    assert "PTX" not in builds()["2.12", "13.0"]["archs_linux"]["value"]


def test_a_gpu_and_a_driver_leave_out_only_what_is_known_not_to_work():
    assert set(builds("--torch", "2.11", "--gpu", "12.0", "--driver", "575.57.08")) == {
        ("2.11", "12.8"),
        ("2.11", "12.9"),
    }
    assert ("2.16", "13.2") in builds("--gpu", "7.0")
    assert {cuda for _, cuda in builds("--cuda", "13")} == {"13.0", "13.2"}
    assert in_process("matrix", "--driver", "new").code == 2


@pytest.mark.parametrize("level", ["12080", "12.8", "12.8.1"])
def test_a_cuda_level_stands_for_its_driver(level):
    assert builds("--driver", level) == builds("--driver", "570.133.07")
    assert {cuda.partition(".")[0] for _, cuda in builds("--driver", level)} == {"11", "12"}
    assert read_hardware("8.0", level).branch == 570


@pytest.mark.parametrize(("level", "branch"), [("12.7", 565), ("12070", 565), ("11.4", 470)])
def test_a_driver_level_that_had_no_toolkit_of_ours(level, branch):
    assert read_hardware("8.0", level).branch == branch


def test_the_matrix_takes_a_gpus_name():
    assert builds("--gpu", "V100") == builds("--gpu", "7.0")


@pytest.mark.parametrize("typed", ["12170", "13", "19.9", "5809505", "1208"])
def test_a_number_that_names_no_driver_is_refused(typed):
    result = in_process("matrix", "--driver", typed)
    assert result.code == 2
    assert "nvidia-smi" in result.stderr


def test_the_builds_that_the_release_notes_omit():
    assert {torch for torch, _ in builds("--cuda", "12.9")} == {"2.8", "2.10", "2.11", "2.13"}


@pytest.mark.parametrize(
    ("isa", "driver"), [((7, 8), 525), ((8, 5), 555), ((9, 3), 610), ((99, 0), None)]
)
def test_the_driver_that_ptx_needs(isa, driver):
    assert driver_for_ptx(isa) == driver

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch, dialects, merge_archs, parse_arch, parse_archs


def spelled(text, native=list):
    return " ".join(map(str, parse_archs(text, native)))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("8.6", "8.6"),
        ("86;89;120", "8.6 8.9 12.0"),
        ("sm_90a, SM100 ,,", "9.0a 10.0"),
        (" 12.0f\t8.0;\n8.0 ", "8.0 12.0f"),
        ("9.0 9.0+PTX", "9.0+PTX"),
        ("8.6 + ptx", "8.6+PTX"),
        ("compute_80", "8.0+PTX"),
        ('"8.0;9.0"', "8.0 9.0"),
        ("Hopper Ada", "8.9 9.0"),
        ("Ampere+PTX", "8.0 8.6+PTX"),
        ("Blackwell+Tegra", "11.0"),
    ],
)
def test_spellings(text, meaning):
    assert spelled(text) == meaning


def test_native_is_the_machines_gpus():
    assert spelled("native 9.0", lambda: ["8.6", "8.6", "12.0"]) == "8.6 9.0 12.0"
    with pytest.raises(BadInput, match="needs a GPU"):
        parse_archs("native")


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("H100", "9.0"),
        ("RTX 5090", "12.0"),
        ("rtx4090,a100", "8.0 8.9"),
        ("NVIDIA GeForce RTX 3080 Ti; 9.0a", "8.6 9.0a"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("RTX 6000 Ada Generation", "8.9"),
        ("RTX A6000 L40S", "8.6 8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("B200+PTX", "10.0+PTX"),
        ("DGX Spark", "12.1"),
        ("NVIDIA B300 SXM6 AC", "10.3"),
        ("NVIDIA H20-3e", "9.0"),
        ("NVIDIA GH200 144G HBM3e", "9.0"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA T4G", "7.5"),
        ("A100 80G", "8.0"),
    ],
)
def test_a_product_stands_for_its_compute_capability(text, gpus):
    assert parse_archs(text) == parse_archs(gpus)


@pytest.mark.parametrize("text", ["", ";", "8", "12", "8.6.1", "8.0a", "9.0f", "rtx9090", "+PTX"])
def test_nonsense_is_refused(text):
    with pytest.raises(BadInput):
        parse_archs(text)


@pytest.mark.parametrize(
    ("target", "runs_on", "not_on"),
    [
        ("8.0", "8.0 8.6 8.9", "7.5 8.7 9.0"),
        ("8.6", "8.6 8.9", "8.0"),
        ("8.7", "8.7", "8.9"),
        ("10.0", "10.0 10.3", "10.1 12.0"),
        ("10.0a", "10.0", "10.3"),
        ("12.0f", "12.0 12.1", "10.0"),
    ],
)
def test_where_a_cubin_runs(target, runs_on, not_on):
    assert all(map(parse_arch(target).cubin_runs_on, parse_archs(runs_on)))
    assert not any(map(parse_arch(target).cubin_runs_on, parse_archs(not_on)))


def test_only_plain_ptx_crosses_generations():
    assert Arch(9, 0).ptx_runs_on(Arch(12, 0))
    assert not Arch(9, 0).ptx_runs_on(Arch(8, 9))
    assert not Arch(9, 0, "a").ptx_runs_on(Arch(12, 0))


def test_dialects():
    assert dialects(parse_archs("8.0 9.0a+PTX")) == {
        "archs_torch": "8.0;9.0a+PTX",
        "archs_spaced": "8.0 9.0a+PTX",
        "archs_digits": "80;90a",
        "archs_cmake": "80-real;90a",
    }


any_arch = st.one_of(
    st.builds(Arch, st.integers(5, 12), st.integers(0, 9), st.just(""), st.booleans()),
    st.builds(Arch, st.integers(10, 12), st.integers(0, 9), st.sampled_from("af"), st.booleans()),
)


@given(st.lists(any_arch, min_size=1), st.data())
def test_any_mix_of_spellings_means_the_same(archs, data):
    text = ""
    for arch in archs:
        ptx = "+PTX" if arch.ptx else ""
        text += data.draw(st.sampled_from([str(arch), arch.digits + ptx, arch.sm + ptx]))
        text += data.draw(st.sampled_from([";", ",", " ", " ; ", "\n"]))
    assert parse_archs(text) == merge_archs(archs)


@given(st.text() | st.text("0123456789.afsm_+PTX; "))
def test_any_text_is_refused_or_reads_back(text):
    try:
        archs = parse_archs(text)
    except BadInput:
        return
    assert parse_archs(spelled(text)) == archs

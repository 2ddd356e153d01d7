import pytest

from cuwheels.check.remedies import Setup, replacement_advice
from cuwheels.model.arch import parse_archs


def test_a_release_on_pypi_comes_before_a_build():
    advice = replacement_advice("torchvision", "0.22.1", Setup("2.8.0", "12.8", "3.12"))
    assert advice.index("torchvision==0.23.0`") < advice.index("cuwheels build torchvision")


def test_another_cuda_takes_pytorchs_index():
    advice = replacement_advice("torchvision", "0.23.0", Setup("2.8.0+cu129", "12.9", "3.12"))
    assert "torchvision==0.23.0 --index-url https://download.pytorch.org/whl/cu129" in advice


def test_the_release_that_is_installed_is_not_advised_again():
    assert "pip" not in replacement_advice("torchvision", "0.23.0", Setup("2.8.0", "12.8", "3.12"))


def test_a_package_is_not_taken_for_the_recipe_that_its_name_starts_with():
    assert "/path/to/source/of/torch-spline-conv" in replacement_advice(
        "torch-spline-conv", "1", Setup("2.12.0", "13.0")
    )


@pytest.mark.parametrize(
    ("name", "setup", "reason"),
    [
        ("xformers", Setup("2.9.1", "12.8"), "no pin for torch 2.9.1"),
        ("flash-attn", Setup("2.12.0", "13.0", gpus=parse_archs("7.5")), "cannot be built for 7.5"),
        ("flash-attn", Setup("2.12.0", "13.0", driver=570), "need driver 580"),
        ("flash-attn", Setup("2.12.0", "13.0", "3.15"), "no wheel for Python 3.15"),
        ("flash-attn", Setup("2.1.0a0+32f93b1", "12.2"), "no public index"),
        ("flash-attn", Setup("2.12.0", lacks_cuda_torch=True), "no CUDA build of torch"),
    ],
)
def test_a_build_that_would_be_refused_gives_the_reason_and_no_command(name, setup, reason):
    advice = replacement_advice(name, "1", setup)
    assert reason in advice
    assert "cuwheels build" not in advice

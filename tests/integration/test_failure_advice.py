"""A failure in one of our own builds gets advice that works there."""

import pytest
from support.compiling import Project
from support.scripted import NVCC

from cuwheels.cache import Cache
from cuwheels.errors import BuildFailed


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("cufft.h", 'Add "cufft" to cuda.components'),
        ("nccl.h", 'Add "${site_packages}/nvidia/nccl/include" to build.env.CPATH'),
    ],
)
def test_a_missing_header_of_nvidias_is_mended_in_the_recipe(
    tiny, workspace, tmp_path, header, advice
):
    project = Project(tiny, workspace, Cache(tmp_path))
    project.write(a_cu=f"#include <{header}>\n")
    with pytest.raises(BuildFailed) as failure:
        project.plain(f"{NVCC} -c a.cu -o out")
    assert advice in failure.value.fix
    assert "CUDA_HOME" not in failure.value.fix

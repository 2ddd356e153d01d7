from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.fetch import conda


def test_a_damaged_conda_download_is_fetched_again(tiny, tmp_path):
    packages = [p for p in tiny.locks().toolchain.conda["tools"] if p.name == "libzlib"]
    conda.install(packages, tmp_path / "first", tmp_path / "first", Context(Cache(tmp_path)))
    next(tmp_path.glob("v1/conda/*/lib/libz.so.1.*")).unlink()
    conda.install(packages, tmp_path / "second", tmp_path / "second", Context(Cache(tmp_path)))
    assert (tmp_path / "second/lib/libz.so.1").stat().st_size

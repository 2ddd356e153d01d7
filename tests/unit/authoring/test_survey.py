from support.trees import write_files

from cuwheels.authoring.new import survey

SETUP = """
FORCE = os.getenv("MY_FORCE_BUILD") == "TRUE"
flags = ["-gencode", "arch=compute_70,code=sm_70"]
setup(
    name="my-ext",
    install_requires=["torch>=2", "einops"],
    ext_modules=[CUDAExtension(name="my_cuda", sources=["a.cu", "b.cu", "c.cpp"])],
)
"""


def test_a_tree_is_read_without_running_it(tmp_path):
    files = {
        "setup.py": SETUP,
        "my_ext/__init__.py": '__version__ = "2.1"',
        "tests/__init__.py": "",
    }
    write_files(tmp_path, files)
    found = survey(tmp_path)
    assert found.name == "my-ext"
    assert found.version == "2.1"
    assert found.version_file == "my_ext/__init__.py"
    assert found.packages == ["my_ext"]
    assert found.extensions == ["my_cuda"]
    assert found.requires == ["einops"]
    assert found.switches == ["MY_FORCE_BUILD"]
    assert found.has_own_targets is True
    assert found.kernel_files == 2

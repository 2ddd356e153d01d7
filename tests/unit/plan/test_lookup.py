"""`plan` of any requirement, with and without a recipe."""

import json
import zipfile

import pytest
import tomli_w
from support.commands import in_process
from support.index import package_files, write_sdist
from support.trees import commit_all, git, write_files

from cuwheels.context import Context
from cuwheels.plan.catalog import load_recipe, user_dir
from cuwheels.plan.planner import Request, plan_named
from cuwheels.plan.releases import select_ref
from cuwheels.util import file_digest, json_digest

TAG = "torch2.12.0.cu133"
PATCH = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-{1}\n+changed\n"


def plan(*arguments, **request):
    (found,) = plan_named(Request(list(map(str, arguments)), **request), Context())
    return found


def refusal(*arguments):
    result = in_process("plan", *arguments)
    assert result.code == 2
    return " ".join(result.stderr.split())


def repository(directory, files):
    write_files(directory, files)
    return commit_all(directory)


def install_recipe(index, **tables):
    """A recipe of the user's for my-ext, pinned to the index's sdist of 1.0."""
    pin = {"version": "1.0", "sdist-sha256": file_digest(index.sdist("my-ext"))}
    pin |= tables.pop("pin", {})
    recipe = {"format": 1, "name": "my-ext", "pin": [pin], **tables}
    write_files(user_dir("recipes"), {"my-ext.toml": tomli_w.dumps(recipe)})


def test_a_name_with_no_recipe_gets_a_draft_of_its_newest_release(index):
    index.sdist("my-ext", "1.0")
    newest = index.sdist("my-ext", "1.1")
    drafted = plan("My_Ext")
    assert (drafted.version, drafted.pin.sdist_sha256) == (f"1.1+{TAG}", file_digest(newest))
    assert drafted.recipe_file.is_draft
    assert not drafted.is_chosen_pin
    assert plan("my-ext<1.1").pin.version == plan("my-ext", ref="1.0").pin.version == "1.0"


def test_an_edited_draft_is_kept(index):
    index.sdist("my-ext")
    path = plan("my-ext").recipe_file.path
    path.write_text(path.read_text().replace("[cost]", "[cost]\nstep-memory-gib = 7"))
    assert plan("my-ext").recipe.cost.step_memory_gib == 7


def test_a_package_in_a_subdirectory_is_drafted_at_its_commit(index, tmp_path):
    files = {f"ops/ext/{name}": text for name, text in package_files("my-ext").items()}
    commit = repository(tmp_path / "repo", files)
    git(tmp_path / "repo", "tag", "first")
    repository(tmp_path / "repo", {"README": "later"})
    for ref in ("first", commit, commit[:8]):
        found = plan(f"git+file://{tmp_path}/repo@{ref}#subdirectory=ops/ext")
        assert found.version == f"1.0+g{commit[:9]}.{TAG}"
    assert found.pin.subdirectory == "ops/ext"
    assert plan(found.requirement).pin == found.pin
    assert "no directory ops/x" in refusal(f"git+file://{tmp_path}/repo#subdirectory=ops/x")


def test_an_archive_may_be_a_tar_or_a_zip_file(index, tmp_path):
    files = package_files("my-ext", "2.0")
    with zipfile.ZipFile(index.directory / "main.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(f"repo-main/{name}", text)
    tar = write_sdist(tmp_path / "anything.tar.gz", files)
    for place, file in ((tar, tar), (f"{index.url}/main.zip", index.directory / "main.zip")):
        assert plan(place).version == f"2.0+src{file_digest(file)[:7]}.{TAG}"


def test_a_recipes_settings_apply_to_a_fork_and_to_a_directory(index, tmp_path):
    install_recipe(index, build={"env": {"MINE": "1"}})
    commit = repository(tmp_path / "fork", package_files("my-ext"))
    fork = plan(f"git+file://{tmp_path}/fork")
    assert (fork.pin.commit, fork.build_env["MINE"]) == (commit, "1")
    assert not fork.is_pinned
    assert plan(tmp_path / "fork").build_env["MINE"] == "1"
    job = in_process("plan", f"git+file://{tmp_path}/fork", "--json").json["jobs"]["wheels"][0]
    assert job["arguments"][0] == f"my-ext @ git+file://{tmp_path}/fork@{commit}"


def test_a_range_takes_the_recipes_pin_if_it_can(index):
    install_recipe(index)
    index.sdist("my-ext", "1.1")
    assert plan("my-ext>=1").is_pinned
    assert plan("my-ext>1").pin.version == "1.1"


def test_an_sdist_without_its_sources_gives_way_to_the_tag(index, tmp_path):
    files = package_files("my-ext", "1.1")
    commit = repository(tmp_path / "repo", files)
    git(tmp_path / "repo", "tag", "v1.1")
    index.sdist("my-ext", "1.1", {"setup.py": files["setup.py"]})
    install_recipe(index, pin={"git": str(tmp_path / "repo")})
    assert plan("my-ext==1.1").pin.commit == commit


def test_an_optional_override_is_left_out_whole_and_a_needed_patch_is_refused(index):
    patches = {"a.patch": ("k.cu", "// a kernel"), "b.patch": ("b.h", "old")}
    write_files(user_dir("recipes"), {name: PATCH.format(*each) for name, each in patches.items()})
    optional = {"optional": True, "build": {"patches": list(patches)}, "cost": {"kernel-files": 9}}
    needed = {"version": ">=3", "build": {"patches": ["b.patch"]}}
    install_recipe(index, override=[optional, needed])
    for version, header in (("1.1", "old\n"), ("2.0", "new\n"), ("3.0", "new\n")):
        index.sdist("my-ext", version, package_files("my-ext", version) | {"b.h": header})
    fitting = plan("my-ext==1.1")
    assert (len(fitting.patches), fitting.recipe.cost.kernel_files) == (2, 9)
    other = plan("my-ext==2.0")
    assert (other.patches, other.recipe.cost.kernel_files) == ((), None)
    assert "a.patch, b.patch" in " ".join(other.notes)
    assert "my-ext 3.0: The patch b.patch does not apply" in refusal("my-ext==3.0")


def test_a_release_for_a_later_torch_is_refused_and_one_for_an_earlier_is_not(index):
    install_recipe(index)
    index.sdist("my-ext", "2.0", requires=["torch>=2.13"])
    index.sdist("my-ext", "0.9", requires=["torch==2.8.0"])
    assert "requires torch>=2.13, and the stack has 2.12.0" in refusal("my-ext==2.0")
    assert plan("my-ext==0.9").pin.version == "0.9"


def test_what_cannot_be_built_is_refused_with_its_cause(index, tmp_path):
    index.sdist("plain", is_extension=False)
    assert "compiles nothing" in refusal("plain")
    assert "Did you mean 'flash-attn'?" in refusal("flash-atn")
    assert "git+https://github.com/NVlabs/nvdiffrast" in refusal("nvdiffrast")
    repository(tmp_path / "repo", package_files("my-ext"))
    assert "holds my-ext, not other" in refusal(f"other @ git+file://{tmp_path}/repo")


def test_a_recipe_adds_to_an_included_one(tmp_path):
    text = 'format = 1\nextends = "flash-attn"\n[build]\nrequires = ["numpy"]\nenv.MINE = "1"\n'
    write_files(tmp_path, {"mine.toml": text + 'patches = ["mine.patch"]', "mine.patch": ""})
    base = plan("flash-attn")
    mine = load_recipe(str(tmp_path / "mine.toml")).recipe
    applied = mine.applied(base.stack, base.platform, base.source)
    assert applied.build.requires == (*base.recipe.build.requires, "numpy")
    assert applied.build.env == base.recipe.build.env | {"MINE": "1"}
    names = [path.rpartition("/")[2] for path in applied.build.patches]
    assert names == [*(patch.name for patch in base.patches), "mine.patch"]
    assert base.recipe.cuda.shared_ptx
    assert not applied.cuda.shared_ptx


@pytest.mark.parametrize(
    ("options", "stack", "torch"),
    [
        ({"torch": "2.11"}, "torch2.11.0-cu133", "2.11.0"),
        ({"torch": "2.11.0", "cuda": "13.0"}, "torch2.11.0-cu130", "2.11.0"),
        ({"torch": "2.11.0+cu128"}, "torch2.11.0-cu128", "2.11.0+cu128"),
        ({"torch": "2.11.0", "cuda": "cu128"}, "torch2.11.0-cu128", "2.11.0+cu128"),
        ({"torch": "2.9.1"}, "torch2.9.1-cu128", "2.9.1"),
        ({"cuda": "12.6"}, "torch2.12.0-cu126", None),
    ],
)
def test_torch_and_cuda_find_a_stack_or_make_one(index, options, stack, torch):
    found = plan("causal-conv1d", **options)
    assert found.stack_file.name == stack
    assert torch in (None, found.stack.torch)


def test_a_gpu_of_arm_machines_is_pointed_out():
    assert "Add --platform linux-aarch64" in " ".join(plan("xformers", archs="GB10").warnings)


@pytest.mark.parametrize(
    "line", ['__version__ = "1.1"', "__version__: str = '1.1'", 'version = "1.1"']
)
def test_a_forks_version_is_read_from_the_recipes_version_file(index, tmp_path, line):
    install_recipe(index, **{"version-file": "my_ext/__init__.py"})
    files = package_files("my-ext") | {"my_ext/__init__.py": f'"""Ours."""\n\n{line}\n'}
    repository(tmp_path / "fork", files)
    assert plan(f"git+file://{tmp_path}/fork").pin.version == "1.1"


def test_a_ref_that_an_earlier_release_fetched_still_serves_offline():
    recipe = load_recipe("xformers").recipe
    ctx = Context(offline=True)
    name = json_digest([recipe.name, recipe.pin[0].git, "main"])
    pin = {"version": "1.0", "git": recipe.pin[0].git, "commit": "a" * 40}
    (ctx.cache.directory("refs") / f"{name}.json").write_text(json.dumps(pin))
    assert select_ref(recipe, "main", ctx).label == "gaaaaaaa"

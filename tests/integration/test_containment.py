"""What a build cannot reach."""

import os
import shutil

from support.http import serving
from support.projects import write_recipe


def test_a_build_cannot_write_outside_through_links(kernels, kernels_build, tmp_path):
    tree = shutil.copytree(kernels.pin["git"], tmp_path / "tree")
    (tmp_path / "mine").write_text("mine")
    with (tree / "build.sh").open("a") as script:
        script.write(f"ln -s '{tmp_path}/mine' ../pack.py\n")
    assert kernels.build(tmp_path, "--source", tree, "--no-cache").build["steps_cached"] == 0
    assert (tmp_path / "mine").read_text() == "mine"


def test_a_build_sees_values_as_text_and_has_no_home_tokens_or_network(tiny, wheel, tmp_path):
    tree = shutil.copytree(tiny.pin["git"], tmp_path / "tree")
    value = "$$(echo a) `b`; 'c"
    (tmp_path / "token").write_text("secret")
    with serving(tmp_path) as url:
        (tree / "setup.py").write_text(
            f"import glob, os, socket\n"
            f"assert os.environ['VALUE'] == {value[1:]!r}\n"
            f"assert not os.path.exists({str(tmp_path / 'token')!r})\n"
            f"assert not os.path.exists({os.path.expanduser('~')!r})\n"  # noqa: PTH111
            f"assert not any('secret' in open(f).read() for f in glob.glob('/proc/*/environ'))\n"
            f"assert socket.socket().connect_ex(('127.0.0.1', {url.rpartition(':')[2]}))\n"
            f"raise RuntimeError('Nothing was ' + 'in reach')\n"
        )
        recipe = write_recipe(tmp_path, tiny.pin, build={"env": {"VALUE": value}})
        result = tiny.build(tmp_path, "--source", tree, recipe=recipe, env={"HF_TOKEN": "secret"})
    assert "Nothing was in reach" in result.json["error"]["message"]

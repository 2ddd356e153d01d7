"""Running compilers in the sandbox, with and without the wrappers."""

import shutil

from cuwheels.build import diagnosing
from cuwheels.compiler.layer import compile_layer
from cuwheels.context import Context
from support.trees import write_files


class Project:
    """A directory in the sandbox, whose scripts write their result to `out`."""

    def __init__(self, tiny, workspace, cache):
        self.plan, self.workspace, self.cache = tiny.plan(), workspace, cache
        self.directory = workspace.host_path("work") / "project"
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        self.cached = []

    def write(self, **files):
        write_files(self.directory, {name.replace("_", "."): text for name, text in files.items()})

    def plain(self, script, workspace=None):
        (self.directory / "out").unlink(missing_ok=True)
        with diagnosing():
            (workspace or self.workspace).run("The script", "bash", "-ec", script, cwd="project")
        return (self.directory / "out").read_bytes()

    def layered(self, script, use_cache=True):
        ctx = Context(self.cache, jobs=2, memory=2**33)
        with compile_layer(self.plan, self.workspace, ctx, use_cache) as (workspace, server):
            result = self.plain(script, workspace)
        self.cached = [run.tool for run in server.stats.runs if run.cached]
        return result

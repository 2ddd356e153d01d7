"""Running compilers in the sandbox, with and without the wrappers."""

import shutil
from dataclasses import replace

from cuwheels.build.compile import compile_settings
from cuwheels.build.failure import diagnosing
from cuwheels.compiler.layer import compile_layer
from cuwheels.context import Context
from support.trees import write_files


class Project:
    """A directory in the sandbox, whose scripts write their result to `out`."""

    def __init__(self, tiny, workspace, cache):
        self.plan = tiny.plan()
        self.workspace = workspace
        self.cache = cache
        self.directory = workspace.host_path("work") / "project"
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        self.cached = []
        self.ran = []

    def write(self, **files):
        write_files(self.directory, {name.replace("_", "."): text for name, text in files.items()})

    def plain(self, script, workspace=None):
        (self.directory / "out").unlink(missing_ok=True)
        with diagnosing():
            (workspace or self.workspace).run("The script", "bash", "-ec", script, cwd="project")
        return (self.directory / "out").read_bytes()

    def layered(self, script, **changes):
        ctx = Context(self.cache, jobs=2, memory=2**33)
        settings = replace(compile_settings(self.plan), **changes)
        with compile_layer(settings, self.workspace, ctx) as (workspace, server):
            result = self.plain(script, workspace)
        self.cached = [run.tool for run in server.stats.runs if run.cached]
        self.ran = [run.tool for run in server.stats.runs if not run.cached]
        return result

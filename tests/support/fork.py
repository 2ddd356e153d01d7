"""A fork of this repository, whose workflows `act` runs on this machine against a mock GitHub."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from support import mock_actions
from support.http import mock_service, serving
from support.mock_services import TOKEN, GitHubWithActions
from support.projects import ROOT
from support.servers import conda_program
from support.trees import commit_all, git, write_files


@dataclass
class Fork:
    directory: Path
    github: GitHubWithActions
    pages_url: str
    runs: int = 0

    @property
    def repository(self):
        return self.directory / "repository"

    @property
    def env(self):
        """For cuwheels, as a maintainer would run it in a clone."""
        own = {"PYTHONPATH": str(self.repository / "src"), "GITHUB_API_URL": self.github.url}
        return own | {"GH_TOKEN": TOKEN}

    def commit(self):
        commit_all(self.repository)

    def run(self, workflow, event="schedule", ref="refs/heads/main", env=None, **variables):
        """Return whether the workflow succeeded, and its log."""
        self.runs += 1
        payload = self.directory / "event.json"
        payload.write_text(json.dumps({"ref": ref, "repository": {"default_branch": "main"}}))
        env = (env or {}) | {
            **{"MOCK_GITHUB": self.directory, "MOCK_PAGES_URL": self.pages_url},
            **{"GITHUB_API_URL": self.github.url, "GITHUB_RUN_ID": self.runs, "GITHUB_REF": ref},
            **{"GITHUB_REPOSITORY": "me/wheels", "TERM": "dumb", "PAGES_PATIENCE_SECONDS": 0.1},
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.github.url}/identity",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": TOKEN,
        }
        command = [conda_program("act", "act"), event, f"--workflows=.github/workflows/{workflow}"]
        # Nothing is fetched or served, and no job enters a container.
        command += ["--platform=ubuntu-24.04=-self-hosted", "--container-daemon-socket=-"]
        command += ["--no-skip-checkout", "--action-offline-mode", "--no-cache-server"]
        command += [f"--action-cache-path={self.directory}/act", f"--eventpath={payload}"]
        command += [f"--secret=GITHUB_TOKEN={TOKEN}", *self._mocked_actions()]
        command += [f"--env={name}={value}" for name, value in env.items()]
        command += [f"--var={name}={value}" for name, value in variables.items()]
        path = [
            self.directory / "bin",
            Path(sys.executable).parent,
            conda_program("jq", "jq").parent,
        ]
        own = {"PATH": ":".join(map(str, [*path, os.environ["PATH"]]))}
        own["ACT_DISABLE_VERSION_CHECK"] = "1"
        done = subprocess.run(
            command,
            cwd=self.repository,
            env=os.environ | own,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        (self.directory / f"run-{self.runs}.log").write_text(done.stdout)
        return done.returncode == 0, done.stdout

    def _mocked_actions(self):
        files = [ROOT / "action.yml", *self.repository.glob(".github/**/*.yml")]
        texts = "".join(path.read_text() for path in files)
        for name, version in sorted(set(re.findall(r"uses: actions/([\w-]+)\S*@(\w+)", texts))):
            yield f"--local-repository=actions/{name}@{version}={self.directory}/actions/{name}"
        yield f"--local-repository=me/cuwheels@v1={self.directory}/cuwheels"


def copy_action(directory):
    """The real set-up clears a hosted runner's disk, with sudo."""
    write_files(directory, {".github/actions/set-up/set-up.sh": mock_command("set-up")})
    shutil.copy(ROOT / "action.yml", directory)


def mock_command(name):
    return f"PYTHONPATH={ROOT}/tests {sys.executable} -m support.mock_actions {name}"


def mock_action(name, inputs):
    step = {"id": "mock", "run": mock_command(name), "shell": "bash"}
    step["env"] = {"INPUTS": "${{ toJSON(inputs) }}"}
    return yaml.safe_dump(
        {
            "name": name,
            "description": "A mock.",
            "inputs": {key: {"description": key, "default": ""} for key in inputs},
            "outputs": {
                key: {"description": "", "value": f"${{{{ steps.mock.outputs.{key} }}}}"}
                for key in ("base_url", "artifact_id", "cache-matched-key")
            },
            "runs": {"using": "composite", "steps": [step]},
        }
    )


@contextmanager
def forked(directory):
    """Yield a fork with no recipe or stack, and nothing committed yet."""
    repository = directory / "repository"
    unwanted = shutil.ignore_patterns("__pycache__")
    for name in (".github", "tools", "src"):
        shutil.copytree(ROOT / name, repository / name, ignore=unwanted)
    shutil.copy(ROOT / ".gitignore", repository)
    write_files(repository, {".github/actions/set-up/action.yml": mock_action("set-up", [])})
    copy_action(repository)
    copy_action(directory / "cuwheels")
    for name, inputs in mock_actions.INPUTS.items():
        write_files(directory, {f"actions/{name}/action.yml": mock_action(name, inputs)})
    for place in ("artifacts", "attested", "bin"):
        (directory / place).mkdir()
    git(repository, "init", "--quiet", "--initial-branch=main")
    git(repository, "remote", "add", "origin", "https://example.invalid/me/wheels")
    with (
        serving(directory / "pages") as url,
        mock_service(GitHubWithActions(directory / "artifacts", url)) as github,
    ):
        yield Fork(directory, github, url)

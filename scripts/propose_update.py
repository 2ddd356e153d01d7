"""Open a pull request for what `cuwheels outdated --update` changed, and report its rehearsal.

propose_update.py open UPDATE_JSON
propose_update.py report NUMBER RESULT
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import github

from cuwheels.publish.backends.github import connect

BRANCH = "cuwheels/update"
TITLE = "Follow upstream's new releases"
BOT = "github-actions[bot]"
SETTING = "Settings > Actions > General > Allow GitHub Actions to create and approve pull requests"


def git(*words):
    who = ["-c", f"user.name={BOT}", "-c", f"user.email={BOT}@users.noreply.github.com"]
    return subprocess.check_output(["git", *who, *words], text=True).strip()


def open_pull_request(repository, update):
    """Print the commit and the number as a step's outputs, unless there is nothing new."""
    git("add", "recipes", "stacks")
    if not git("diff", "--cached", "--name-only"):
        return
    changes = json.loads(Path(update).read_text())["changes"]
    body = "".join(f"- {change}\n" for change in changes)
    head = f"{repository.owner.login}:{BRANCH}"
    if pull := next(iter(repository.get_pulls(state="open", head=head)), None):
        git("fetch", "origin", BRANCH)
        if git("log", "-1", "--format=%an", "FETCH_HEAD") != BOT:
            print(f"Someone has worked on #{pull.number}, so it is left as it is.", file=sys.stderr)
            return
    git("commit", "--message", TITLE, "--message", body)
    git("push", "--force", "origin", f"HEAD:refs/heads/{BRANCH}")
    body += "\nA comment will give the result of the rehearsal.\n"
    if pull:
        pull.edit(body=body)
    else:
        try:
            pull = repository.create_pull(repository.default_branch, BRANCH, title=TITLE, body=body)
        except github.GithubException as error:
            if error.status != 403:
                raise
            sys.exit(f"::error::{BRANCH} is pushed, but has no pull request. Switch on {SETTING}.")
    print(f"commit={git('rev-parse', 'HEAD')}\nnumber={pull.number}")


def report(repository, number, result):
    run = f"{repository.html_url}/actions/runs/{os.environ['GITHUB_RUN_ID']}"
    outcome = "passed. Once this is merged, the next Rebuild publishes the wheels."
    if result != "success":
        outcome = "did not pass. Its log names the recipe; mend that or drop it before you merge."
    repository.get_pull(int(number)).create_issue_comment(f"The [rehearsal]({run}) {outcome}")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    own = connect(os.environ["GITHUB_TOKEN"]).get_repo(os.environ["GITHUB_REPOSITORY"])
    {"open": open_pull_request, "report": report}[command](own, *arguments)

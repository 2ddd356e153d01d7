"""Open a pull request for what `cuwheels outdated --update` changed, and report its rehearsal.

python -m tools.propose_update open UPDATE_JSON
python -m tools.propose_update report NUMBER RESULT
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from cuwheels.publish.github_api import GitHubApi, GitHubError

BRANCH = "cuwheels/update"
TITLE = "Follow upstream's new releases"
BOT = "github-actions[bot]"
SETTING = "Settings > Actions > General > Allow GitHub Actions to create and approve pull requests"


def git(*words):
    who = ["-c", f"user.name={BOT}", "-c", f"user.email={BOT}@users.noreply.github.com"]
    return subprocess.check_output(["git", *who, *words], text=True).strip()


def open_pull_request(api, update):
    """Print the commit and the number as a step's outputs, unless there is nothing new."""
    git("add", "recipes", "stacks")
    if not git("diff", "--cached", "--name-only"):
        return
    changes = json.loads(Path(update).read_text())["changes"]
    body = "".join(f"- {change}\n" for change in changes)
    head = f"{api.repository['owner']['login']}:{BRANCH}"
    pull = next(iter(api.get(f"pulls?state=open&head={head}")), None)
    if pull:
        git("fetch", "origin", BRANCH)
        if git("log", "-1", "--format=%an", "FETCH_HEAD") != BOT:
            print(f"Someone has worked on #{pull['number']}, so it is kept.", file=sys.stderr)
            return
    git("commit", "--message", TITLE, "--message", body)
    git("push", "--force", "origin", f"HEAD:refs/heads/{BRANCH}")
    body += "\nA comment will give the result of the rehearsal.\n"
    if pull:
        api.request("PATCH", pull["url"], json={"body": body})
    else:
        try:
            fields = {"base": api.repository["default_branch"], "head": BRANCH, "title": TITLE}
            pull = api.request("POST", "pulls", json=fields | {"body": body}).json()
        except GitHubError as error:
            if error.status != 403:
                raise
            sys.exit(f"::error::{BRANCH} is pushed, but has no pull request. Switch on {SETTING}.")
    print(f"commit={git('rev-parse', 'HEAD')}\nnumber={pull['number']}")


def report(api, number, result):
    run = f"{api.repository['html_url']}/actions/runs/{os.environ['GITHUB_RUN_ID']}"
    outcome = "passed. Once this is merged, the next Rebuild publishes the wheels."
    if result != "success":
        outcome = "did not pass. Its log names the recipe; mend that or drop it before you merge."
    comment = {"body": f"The [rehearsal]({run}) {outcome}"}
    api.request("POST", f"issues/{int(number)}/comments", json=comment)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    api = GitHubApi(os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_TOKEN"])
    {"open": open_pull_request, "report": report}[command](api, *arguments)

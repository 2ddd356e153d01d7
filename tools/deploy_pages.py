"""See to it that GitHub Pages serves the site that was just deployed.

GitHub names a deployment by its commit, and can report success but keep the earlier pages of the
same commit (actions/deploy-pages issue 383). It takes no other name than a commit that it has. So
if the old pages stay, the same artifact is deployed again under a new commit.
"""

import argparse
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import requests

from cuwheels.model.listing import LISTING_FILE
from cuwheels.publish.github_api import GitHubApi

BRANCH = "cuwheels/pages"
# The CDN holds a page for 10 minutes.
PATIENCE_SECONDS = float(os.environ.get("PAGES_PATIENCE_SECONDS") or 675)
ASKS = 45


def is_served(url, site):
    expected = (site / LISTING_FILE).read_bytes()
    for _ in range(ASKS):
        with suppress(requests.RequestException):
            if requests.get(f"{url}/{LISTING_FILE}", timeout=60).content == expected:
                return True
        time.sleep(PATIENCE_SECONDS / ASKS)
    return False


def new_commit(api):
    """A commit with no parent, on a branch of its own that only ever has that one."""
    tree = api.get(f"git/commits/{os.environ['GITHUB_SHA']}")["tree"]["sha"]
    message = f"Deploy the pages of run {os.environ['GITHUB_RUN_ID']}"
    commit = api.request("POST", "git/commits", json={"message": message, "tree": tree}).json()
    if api.get(f"git/ref/heads/{BRANCH}"):
        api.request("PATCH", f"git/refs/heads/{BRANCH}", json={"sha": commit["sha"], "force": True})
    else:
        api.request("POST", "git/refs", json={"ref": f"refs/heads/{BRANCH}", "sha": commit["sha"]})
    return commit["sha"]


def identity_token():
    headers = {"Authorization": f"Bearer {os.environ['ACTIONS_ID_TOKEN_REQUEST_TOKEN']}"}
    answer = requests.get(os.environ["ACTIONS_ID_TOKEN_REQUEST_URL"], headers=headers, timeout=60)
    answer.raise_for_status()
    return answer.json()["value"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("url")
    parser.add_argument("artifact", type=int)
    arguments = parser.parse_args()
    api = GitHubApi(os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_TOKEN"])
    can_look = not api.repository["private"]  # its pages may need a login
    if can_look and is_served(arguments.url, arguments.site):
        return
    fields = {"artifact_id": arguments.artifact, "pages_build_version": new_commit(api)}
    api.request("POST", "pages/deployments", json=fields | {"oidc_token": identity_token()})
    if can_look and not is_served(arguments.url, arguments.site):
        sys.exit(f"::error::{arguments.url} still serves other pages. Run Pages again.")


if __name__ == "__main__":
    main()

"""What a workflow asks of the GitHub repository that it runs in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import github

from cuwheels.errors import BadInput, PublishFailed
from cuwheels.publish.backends.github import as_os_errors, connect

PAGES_FIX = "In Settings > Pages, set Source to GitHub Actions."
PAGES_ENVIRONMENT = "environments/github-pages"
MOST_PAGES = 30
RecipeAndStack = tuple[str, str]
Artifacts = dict[str, object]  # a run, and a pattern of names


class ActionsRepository:
    def __init__(self) -> None:
        self._name = os.environ["GITHUB_REPOSITORY"]
        self._token = os.environ.get("GITHUB_TOKEN", "").strip()
        if not self._token:
            raise BadInput("The repository's settings need a token.", "Set GITHUB_TOKEN.")
        with self._asking("contents: read"):
            self._repository = connect(self._token).get_repo(self._name)

    def is_public(self) -> bool:
        """Only then does every plan of GitHub's allow attestations."""
        return not self._repository.private

    def pages_url(self) -> str:
        """Raise unless a workflow on the default branch can deploy the pages."""
        with self._asking("pages: read"):
            pages = self._get("pages")
        if pages is None:
            raise PublishFailed(f"{self._name} has no GitHub Pages.", PAGES_FIX)
        if pages.get("build_type") != "workflow":
            raise PublishFailed(f"The Pages of {self._name} come from a branch.", PAGES_FIX)
        if not self._may_deploy(branch := self._repository.default_branch):
            raise PublishFailed(
                f"The branch {branch} may not deploy the pages.",
                "Add it in Settings > Environments > github-pages > Deployment branches and tags.",
            )
        return str(pages["html_url"]).rstrip("/")

    def earlier_results(self, wanted: set[RecipeAndStack]) -> dict[RecipeAndStack, Artifacts]:
        """Where each job's latest compile results are, which a build that timed out resumes from.

        Only the default branch counts: a pull request can give an artifact any name and content.
        """
        latest: dict[RecipeAndStack, Artifacts] = {}
        own = self._repository.id, self._repository.default_branch
        with self._asking("actions: read"):
            for artifact in self._artifacts():
                if wanted <= latest.keys():
                    break
                run = artifact["workflow_run"]
                if artifact["expired"] or (run["head_repository_id"], run["head_branch"]) != own:
                    continue
                match (name := artifact["name"]).split():
                    case ["results", recipe, stack, part, *_]:
                        # The job that makes the wheels has imported all that its shards did.
                        pattern = name if part == "all" else f"results {recipe} {stack} *"
                        latest.setdefault((recipe, stack), {"run": run["id"], "pattern": pattern})
        return {key: found for key, found in latest.items() if key in wanted}

    def _artifacts(self) -> Iterator[dict[str, Any]]:
        """The newest first. PyGithub's own class would ask again for each one's run."""
        for page in range(1, MOST_PAGES + 1):
            if not (
                listed := self._get(f"actions/artifacts?per_page=100&page={page}")["artifacts"]
            ):
                return
            yield from listed

    def _may_deploy(self, branch: str) -> bool:
        with self._asking("actions: read"):
            policy = (self._get(PAGES_ENVIRONMENT) or {}).get("deployment_branch_policy") or {}
            if not policy.get("custom_branch_policies"):
                return True
            rules = self._get(f"{PAGES_ENVIRONMENT}/deployment-branch-policies")["branch_policies"]
        return any(
            rule.get("type") != "tag" and fnmatchcase(branch, rule["name"]) for rule in rules
        )

    def _get(self, path: str) -> Any:
        try:
            url = f"{self._repository.url}/{path}"
            return self._repository.requester.requestJsonAndCheck("GET", url)[1]
        except github.UnknownObjectException:
            return None

    @contextmanager
    def _asking(self, permission: str) -> Iterator[None]:
        try:
            with as_os_errors(self._token):
                yield
        except OSError as error:
            fix = f"Check that the job has the permission `{permission}`."
            raise PublishFailed(f"{self._name}: {error}", fix) from None

"""What a workflow asks of the GitHub repository that it runs in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from cuwheels.errors import BadInput, PublishFailed
from cuwheels.publish.github_api import GitHubApi

PAGES_FIX = "In Settings > Pages, set Source to GitHub Actions."
PAGES_ENVIRONMENT = "environments/github-pages"
MOST_PAGES = 30
RecipeAndStack = tuple[str, str]
Artifacts = dict[str, object]  # a run, and a pattern of names


class ActionsRepository:
    def __init__(self) -> None:
        self._name = os.environ["GITHUB_REPOSITORY"]
        token = os.environ.get("GITHUB_TOKEN", "").strip()
        if not token:
            raise BadInput("The repository's settings need a token.", "Set GITHUB_TOKEN.")
        self._api = GitHubApi(self._name, token)
        with self._asking("contents: read"):
            self._repository = self._api.repository

    def is_public(self) -> bool:
        """Whether attestations are available, which not every plan has for a private repository."""
        return not self._repository["private"]

    def pages_url(self) -> str:
        """Raise unless a workflow on the default branch can deploy the pages."""
        with self._asking("pages: read"):
            pages = self._api.get("pages")
        if pages is None:
            raise PublishFailed(f"{self._name} has no GitHub Pages.", PAGES_FIX)
        if pages.get("build_type") != "workflow":
            raise PublishFailed(f"The Pages of {self._name} come from a branch.", PAGES_FIX)
        branch = self._repository["default_branch"]
        if not self._may_deploy(branch):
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
        trusted = self._repository["id"], self._repository["default_branch"]
        with self._asking("actions: read"):
            for artifact in self._artifacts():
                if wanted <= latest.keys():
                    break
                run = artifact["workflow_run"]
                if (
                    artifact["expired"]
                    or (run["head_repository_id"], run["head_branch"]) != trusted
                ):
                    continue
                name = artifact["name"]
                match name.split():
                    case ["results", recipe, stack, part, *_]:
                        # The job that makes the wheels has imported all that its shards did.
                        pattern = name if part == "all" else f"results {recipe} {stack} *"
                        latest.setdefault((recipe, stack), {"run": run["id"], "pattern": pattern})
        return {key: found for key, found in latest.items() if key in wanted}

    def _artifacts(self) -> Iterator[dict[str, Any]]:
        """Yield the run artifacts, the newest first."""
        for page in islice(self._api.get_pages("actions/artifacts"), MOST_PAGES):
            yield from page["artifacts"]

    def _may_deploy(self, branch: str) -> bool:
        with self._asking("actions: read"):
            policy = (self._api.get(PAGES_ENVIRONMENT) or {}).get("deployment_branch_policy") or {}
            if not policy.get("custom_branch_policies"):
                return True
            answer = self._api.get(f"{PAGES_ENVIRONMENT}/deployment-branch-policies")
        rules = [rule for rule in answer["branch_policies"] if rule.get("type") != "tag"]
        return any(fnmatchcase(branch, rule["name"]) for rule in rules)

    @contextmanager
    def _asking(self, permission: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fix = f"Check that the job has the permission `{permission}`."
            raise PublishFailed(f"{self._name}: {error}", fix) from None

"""URLs as a project's files write them, since uv's answers leave out their logins."""

import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from cuwheels.model.requirement import Location, split_ref
from cuwheels.user.project.files import PYPROJECT, Project, read_project_text
from cuwheels.user.project.requirements_files import expand_variables, read_lines
from cuwheels.util import without_logins


@dataclass(frozen=True)
class WrittenUrls:
    urls: list[str]
    """With any ${VARIABLE} as it stands, and with no ref or fragment."""

    @classmethod
    def of(cls, project: Project) -> "WrittenUrls":
        paths = [directory / PYPROJECT for directory in project.members]
        if project.kind == "requirements":
            paths = list(read_lines(project.file))
        elif project.kind == "conda":
            paths = [project.file]
        text = "\n".join(map(read_project_text, paths))
        found = re.findall(r"https?://[^\s'\"#]+", text)
        return cls([split_ref(url)[0] if "[" not in url else url for url in found])

    def with_login(self, url: str) -> str:
        """Add the login that the project gives for the URL's server."""
        parts = urlsplit(url)
        for written in map(expand_variables, self.urls):
            login = re.match(rf"{parts.scheme}://([^/]+@){re.escape(parts.netloc)}(/|$)", written)
            if login:
                return parts._replace(netloc=login[1] + parts.netloc).geturl()
        return url

    def spelling_of(self, location: Location) -> Location:
        """The location as the project writes it, or else with nothing that could be a token."""
        for written in self.urls:
            if place_of(expand_variables(written)) == place_of(location.url):
                return replace(location, url=written)
        return location.public


def place_of(url: str) -> str:
    """What stays the same however a URL is spelt."""
    return without_logins(url).rstrip("/").removesuffix(".git")

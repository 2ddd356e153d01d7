"""The `${names}` that a recipe's values may hold."""

from collections.abc import Iterable
from string import Template

from pydantic import AfterValidator

from cuwheels.spec.archs import dialects

OF_STACK = ("cuda", "cuda_major", "ptx_driver")
OF_PLAN = (*dialects([]), "version", "full_version", *OF_STACK)
# Where these are depends on the runner.
FOLDERS = ("sources", "prefix", "cuda_home", "site_packages")


def check_placeholders(text: str, known: Iterable[str], subject: str = "it") -> str:
    template = Template(text)
    if not template.is_valid() or set(template.get_identifiers()) - set(known):
        listed = ", ".join(f"${{{name}}}" for name in known)
        raise ValueError(f"{subject} may only use {listed}, and $$ for a dollar sign")
    return text


def holding(*known: str) -> AfterValidator:
    return AfterValidator(lambda text: check_placeholders(text, known))

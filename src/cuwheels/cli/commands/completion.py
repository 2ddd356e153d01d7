"""Print the script that completes commands and options when you press Tab.

Example: `cuwheels completion bash > ~/.local/share/bash-completion/completions/cuwheels`
"""

from typing import Annotated, Literal

from cyclopts import Parameter

from cuwheels.cli import make_app


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="Your shell.")], /
) -> None:
    print(make_app().generate_completion(shell=shell))

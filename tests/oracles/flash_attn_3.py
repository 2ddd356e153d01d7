"""Build the flash-attn-3 recipe from the copy of its source in the sdist of xformers 0.0.34.

That is a revision near the pin. The options are those of `cuwheels build`, such as
`--variant small`.
"""

from cuwheels.model.sources import Pin
from cuwheels.util import remove_tree
from tests.oracles.repositories import build_edited, commit_all, copy_out_of

XFORMERS = Pin(
    version="0.0.34",
    sdist_sha256="716bd9ffe61f46c2cc0536abf8b8c43ec594bea47a49394ea5cfa417e9de6a6f",
)


def use_xformers_copy(recipe, directory, ctx):
    tree = directory / "flash-attention"
    copy_out_of("xformers", XFORMERS, "third_party/flash-attention", tree, ctx)
    remove_tree(tree / "csrc/composable_kernel")
    # The copy lacks the top directory's files. xformers' sdist has no licence for it either.
    for name in ("README.md", "LICENSE"):
        (tree / name).write_text("Not in this copy.\n")
    recipe["pin"][0] |= {"git": str(tree), "commit": commit_all(tree)}


if __name__ == "__main__":
    build_edited("flash-attn-3", use_xformers_copy)

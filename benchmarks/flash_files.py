"""The names of flash-attn's own files."""

from itertools import product

FLASH_HOST_FILE = "flash_api.cpp"
FLASH_KINDS = ("fwd", "fwd_split", "bwd")
FLASH_HEAD_SIZES = (32, 64, 96, 128, 192, 256)


def flash_files(head_sizes):
    """Its kernel files, in the order in which setuptools builds them."""
    parts = product(FLASH_KINDS, head_sizes, ("bf16", "fp16"), ("", "_causal"))
    return sorted("flash_{}_hdim{}_{}{}_sm80.cu".format(*each) for each in parts)

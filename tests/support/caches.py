"""Caches of a test's own."""

import shutil

from cuwheels.cache import Cache


def private_cache(directory):
    """A cache with no compile results, which shares downloads with the user's own."""
    cache = Cache(directory)
    for name in ("installed", "uv", "conda", "conda-index"):
        if not (link := cache.directory("") / name).is_symlink():
            link.symlink_to(Cache.default().directory(name))
    return cache


def copy_results(source, target, kinds=("steps", "objects")):
    """Give one cache what another has compiled."""
    for kind in kinds:
        shutil.copytree(source.directory(kind), target.directory(kind), dirs_exist_ok=True)
    return target


def cache_without_steps(directory, like):
    """A cache in which cicc and ptxas have yet to run, but the host code is compiled."""
    return copy_results(like, private_cache(directory), ["objects"])

"""Looking after the cache: what it holds, pruning it, and moving compile results."""

"""Getting sources and packages into the cache, by hash."""

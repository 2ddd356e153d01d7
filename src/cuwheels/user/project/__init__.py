"""A uv or pip project: which of its packages need a build, and making it keep our wheels."""

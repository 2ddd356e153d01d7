"""From verified wheels to an index that pip and uv install from, and a page for people."""

"""Whether packages will load and run in an environment, and why not. Start at `checker.py`."""

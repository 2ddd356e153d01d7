"""The one checker: whether packages will load and run in an environment. See `checker.check`."""

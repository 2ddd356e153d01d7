"""Checks that a wheel will load and run on its stack. Only the last needs a GPU."""

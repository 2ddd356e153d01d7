"""Whether packages will load and run in an environment that a user already has."""

"""Where code runs: toolchains, runners and the user's own Python."""

"""Running any build command with the user's own compilers, behind the cache and the scheduler."""

"""A directory that runs wheels' GPU checks on a machine with only Python and torch."""

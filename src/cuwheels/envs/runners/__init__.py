"""Running a command with the locked toolchain: in a container, a sandbox or on the host."""

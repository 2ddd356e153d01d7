"""Running a command with the locked toolchain: in a sandbox, or straight on the host."""

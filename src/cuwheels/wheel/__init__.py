"""Reading wheels and their binaries, with no CUDA toolkit."""

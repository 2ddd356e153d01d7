"""Reading wheels and their binaries with no toolkit, and finishing the ones that we build."""

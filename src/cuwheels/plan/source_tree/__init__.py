"""What a package's own files say about it, and the recipe that follows from that."""

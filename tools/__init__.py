"""Programs that maintain this repository, and that its workflows run."""

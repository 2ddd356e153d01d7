"""Long checks against what we did not write. `./nox -s check` lists them."""

"""From a plan to a checked wheel: one pipeline, and a batch of them."""

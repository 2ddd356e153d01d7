"""Plain data: what users write, what cuwheels stores, and facts about GPUs and torch."""

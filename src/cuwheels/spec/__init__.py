"""What users write and store: recipes, stacks, locks and architecture lists."""

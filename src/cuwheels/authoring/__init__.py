"""Writing a new recipe, and keeping recipes current."""

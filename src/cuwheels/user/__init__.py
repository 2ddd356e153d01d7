"""Commands about a user's own environment or project."""

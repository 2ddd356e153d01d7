"""The stages strung together."""

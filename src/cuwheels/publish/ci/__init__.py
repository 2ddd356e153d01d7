"""What a CI workflow asks of cuwheels."""

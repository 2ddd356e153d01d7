"""Compile results that are shared between machines."""

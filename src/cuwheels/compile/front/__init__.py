"""The stand-ins' side of the compile layer.

This package is copied into each build and runs under the Python that the wheel is for, so it
may import only the standard library and itself.
"""

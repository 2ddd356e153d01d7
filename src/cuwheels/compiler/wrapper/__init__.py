"""What runs in each compiler's place, inside the build.

This package is copied into each build and runs under the Python that the wheel is for, so it
may import only the standard library and itself.
"""

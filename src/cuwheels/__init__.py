"""Reproducible source builds of PyTorch and CUDA wheels.

The interface is the command line. No module in this package is a public Python API.
"""

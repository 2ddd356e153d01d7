import importlib


def total():
    importlib.import_module("torch")
    return importlib.import_module("tiny_kernels.sums").total()

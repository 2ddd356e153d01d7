import torch  # noqa: F401  (loads the libraries that _C needs)

from tiny_ext._C import device_name, launch

__all__ = ["device_name", "launch"]

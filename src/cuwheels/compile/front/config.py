"""What the stand-ins are told about the build. All paths are as the build sees them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Config:
    socket: str
    use_cache: bool
    libdevice_folder: str
    nvcc_flags: list[str]
    seeded: bool
    host_flags: list[str]
    line_info: bool
    fixed_folders: dict[str, str]
    """Folders whose name holds the Python version, and a link to each that does not."""
    gencode: list[str] | None = None
    """If given, these replace the package's own `-gencode` flags."""
    private_libstdcxx: bool = True
    ptx_from: dict[str, str] = field(default_factory=dict)
    """For a target such as "120", the one whose PTX it is assembled from."""
    share: list[str] | None = None
    """If given, any other CUDA file of the package becomes an empty object."""

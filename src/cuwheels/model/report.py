"""The report beside a wheel: how one run made it, and what the checks said."""

from dataclasses import dataclass, field

from cuwheels.model.findings import CheckResult, Finding

REPORT_SUFFIX = ".report.json"
# The tools whose runs users know as steps.
DEVICE_TOOLS = ("cicc", "ptxas")


@dataclass(frozen=True)
class StepRun:
    tool: str
    source: str
    target: str
    cached: bool = False
    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory: int = 0
    retries: int = 0
    started: float = 0
    """In seconds from the start of the compile stage."""
    waited: float = 0
    """The seconds that it waited for a core and for memory."""
    on_cluster: bool = False
    key: str | None = None
    """What its result is cached under, if it can be."""
    later_memory: int = 0
    """Its peak after it gave back most of its memory; 0 if it never did."""
    later_cpu_seconds: float = 0.0
    copy_key: str | None = None
    """If its result came from a remote cache: what the local copy is cached under."""


@dataclass(frozen=True)
class BuildReport:
    inputs: str
    """The digest of everything that decides the wheel and its checks."""
    sha256: str
    runner: str
    seconds: float
    cpu_seconds: float
    steps_run: int
    steps_cached: int
    findings: list[Finding]
    runs: list[StepRun]
    checks: list[CheckResult] = field(default_factory=list)
    beside: dict[str, str] = field(default_factory=dict)
    """The sha256 of each pure Python wheel that came with it, by file name."""
    had_network: bool | None = None
    """Whether the build could have used a network. Older reports do not say."""
    format: int = 1

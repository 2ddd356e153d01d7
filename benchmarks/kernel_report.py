"""Comparing two builds' machine code, kernel by kernel."""

from collections import defaultdict
from dataclasses import dataclass, field

from cuwheels.cli.output import show_table
from cuwheels.wheel.symbols import demangle

# What a target that is assembled from another's PTX must reach. Any other must be identical.
LEAST_IDENTICAL = 0.95
MOST_SIZE_CHANGE = 0.01


@dataclass
class Comparison:
    """The kernels of one file for one target."""

    identical: int = 0
    size_changes: list = field(default_factory=list)
    """For each kernel that differs, as a share of its size."""
    unmatched: list = field(default_factory=list)
    """The names that only one build has."""

    def add(self, name, reference, ours):
        if reference is None or ours is None:
            # CUB's probe is never launched. It comes with torch's headers, and names the targets.
            if "EmptyKernel" not in name:
                self.unmatched.append(name)
        elif reference == ours:
            self.identical += 1
        else:
            self.size_changes.append(len(ours) / len(reference) - 1)

    @property
    def total(self):
        return self.identical + len(self.size_changes) + len(self.unmatched)

    @property
    def largest_change(self):
        return max(self.size_changes, key=abs, default=0)

    def passes(self, is_shared):
        if not is_shared:
            return self.identical == self.total
        if self.unmatched or abs(self.largest_change) > MOST_SIZE_CHANGE:
            return False
        return self.identical >= LEAST_IDENTICAL * self.total


def report_kernels(reference, ours, shared_targets):
    """Print a row for each file and target, and return whether every target passed."""
    by_file = defaultdict(Comparison)
    by_target = defaultdict(Comparison)
    for key in sorted(reference.keys() | ours.keys()):
        file, target, name = key
        for comparison in (by_file[file, target], by_target["all", target]):
            comparison.add(name, reference.get(key), ours.get(key))
    rows = [("file", "target", "identical", "largest change in size", "")]
    for (file, target), comparison in (by_file | by_target).items():
        change = ""
        if comparison.size_changes:
            change = f"{comparison.largest_change:+.2%}"
        verdict = "below the bar"
        if comparison.passes(target in shared_targets):
            verdict = ""
        rows.append(
            (file, target, f"{comparison.identical} of {comparison.total}", change, verdict)
        )
    show_table(rows)
    for (_, target), comparison in by_target.items():
        for name in comparison.unmatched:
            print(f"Only one build has {demangle(name)} for {target}")
    verdicts = [each.passes(target in shared_targets) for (_, target), each in by_target.items()]
    return any(each.total for each in by_target.values()) and all(verdicts)

"""Made-up compile results, and reading them back as a build would."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

from cuwheels.compiler.remote.store import RemoteCache, open_remote
from cuwheels.compiler.step_cache import StepCache, shared_name, unpack_entry
from cuwheels.util import file_digest, json_digest


def made_up_results(cache, name, count=2, kind="steps"):
    """Put entries of about 1,200 bytes into a cache, and return their files by key."""
    results = {
        json_digest([name, kind, number]): {"-o": random.Random(f"{name}{number}").randbytes(1000)}
        for number in range(count)
    }
    for key, files in results.items():
        StepCache(cache.directory(kind)).put(key, files)
    return results


def write_report(wheel, keys):
    report = {"sha256": file_digest(wheel), "runs": [{"tool": "cicc", "key": key} for key in keys]}
    wheel.with_name(f"{wheel.name}.report.json").write_text(json.dumps(report))


def download(location, names):
    """Look all the names up at once. Return what was found, and the warnings."""
    notes = []
    remote = RemoteCache(open_remote(str(location), "read"), notes.append)
    with ThreadPoolExecutor(len(names)) as threads:
        found = list(threads.map(remote.download, names))
    remote.close(0)
    return found, " ".join(notes)


def read_back(location, keys, kind="steps"):
    entries, _ = download(location, [shared_name(kind, key) for key in keys])
    return {key: unpack_entry(key, e) for key, e in zip(keys, entries, strict=True) if e}

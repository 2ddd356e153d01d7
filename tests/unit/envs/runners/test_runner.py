import sys
from concurrent.futures import ThreadPoolExecutor

from cuwheels.envs.runners.runner import HostRunner, Job, run_job, thread_cpu_seconds

BUSY = "import time\nwhile time.process_time() < 0.3: pass"


def test_a_jobs_cpu_time_counts_only_for_the_thread_that_ran_it(tmp_path):
    def run():
        run_job(HostRunner(), Job([sys.executable, "-c", BUSY], tmp_path, {}, []), tmp_path / "log")
        return thread_cpu_seconds()

    before = thread_cpu_seconds()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run).result() >= 0.3
    assert thread_cpu_seconds() - before < 0.3

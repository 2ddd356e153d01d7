from support.commands import in_process


def test_a_long_build_is_planned_in_shards_and_a_short_one_is_not():
    options = "--python", "3.12,3.13", "--shard-hours", "0.05", "--json"
    jobs = in_process("plan", "flash-attn", "triton", *options).json["jobs"]
    assert [(job["recipe"], job["python"]) for job in jobs["wheels"]] == [
        ("flash-attn", "3.12,3.13"),
        ("triton", "3.12,3.13"),
    ]
    assert {(job["recipe"], job["python"]) for job in jobs["shards"]} == {("flash-attn", "3.12")}


def test_a_jobs_arguments_plan_the_same_wheel_again():
    asked = "flash-attn", "--archs", "8.6 9.0", "--variant", "inference", "--build-number", "3"
    first = in_process("plan", *asked, "--stack", "newest", "--json").json
    (job,) = first["jobs"]["wheels"]
    assert "--build-number=3" in job["arguments"]
    assert in_process("plan", *job["arguments"], "--json").json == first


def test_there_are_never_more_shards_than_a_matrix_takes(monkeypatch):
    monkeypatch.setattr("cuwheels.publish.ci.jobs.MOST_JOBS", 12)
    options = "--stack=newest", "--stack=torch2.12.0-cu133", "--shard-hours=0.01", "--json"
    shards = in_process("plan", "flash-attn", *options).json["jobs"]["shards"]
    assert [job["shard"] for job in shards] == [f"{number}/6" for number in range(1, 7)] * 2

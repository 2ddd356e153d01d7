from support.commands import in_process


def test_a_long_build_is_planned_in_shards_and_a_short_one_is_not():
    options = "--python", "3.12,3.13", "--shard-hours", "0.05", "--json"
    jobs = in_process("plan", "flash-attn", "triton", *options).json["jobs"]
    assert [(job["recipe"], job["python"]) for job in jobs["wheels"]] == [
        ("flash-attn", "3.12,3.13"),
        ("triton", "3.12,3.13"),
    ]
    assert {(job["recipe"], job["python"]) for job in jobs["shards"]} == {("flash-attn", "3.12")}

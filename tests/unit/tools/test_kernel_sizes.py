from tools.kernel_sizes import kernel_differences


def test_a_stub_or_a_missing_kernel_is_a_difference_only_for_a_shared_target():
    ours = {
        ("a.so", "sm_90a"): {"same": 10_200, "small": 384, "stub": 256, "new": 512},
        ("a.so", "sm_120"): {"same": 1},
    }
    theirs = {
        ("a.so", "sm_90a"): {"same": 10_000, "small": 128, "stub": 16_000, "lost": 512},
        ("a.so", "sm_75"): {"same": 1},
    }
    counts, lines = kernel_differences(ours, theirs)
    assert counts == {"sm_90a": 3}
    assert lines == [
        "only upstream: lost in a.so, for sm_90a",
        "only ours: new in a.so, for sm_90a",
        "256 bytes, and upstream's 16000: stub in a.so, for sm_90a",
    ]

from tools.kernel_sizes import kernel_differences, stable_name


def test_a_kernel_keeps_its_name_wherever_it_was_built_even_if_that_is_too_long_to_demangle():
    def name(namespace, last):
        return stable_name(f"_Z6kernelI{'i' * 5000}N{len(namespace)}{namespace}1{last}EEvv")

    here = "_GLOBAL__N__1a2b3c4d_7_gemm_cu_5e6f7a8b"
    there = "_GLOBAL__N__9c8d7e6f_7_gemm_cu_0a1b2c3d_4711"
    assert name(here, "A") == name(there, "A")
    assert name(here, "A") != name(here, "B")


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

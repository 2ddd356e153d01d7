from tools.compare_files import differences


def test_only_what_varies_by_build_is_passed_over():
    ours = ["a/_C.cpython-313-x86_64-linux-gnu.so", "a-1+cu133.dist-info/RECORD", "a/b.py"]
    theirs = ["a/", "a/_C.cpython-312-x86_64-linux-gnu.so", "a-1.data/purelib/a/b.py"]
    assert differences(ours, theirs, {}) == ({}, [])


def test_a_file_on_either_side_needs_a_reason():
    ours = ["a/new.py", "a.libs/z.so"]
    theirs = ["a/chat.jinja", "a/rs/x", "a/rs/y"]
    explained, unexplained = differences(ours, theirs, {"a/rs/*": "No Rust.", "a.libs/*": "Ours."})
    assert explained == {"No Rust.": 2, "Ours.": 1}
    assert unexplained == ["only upstream: a/chat.jinja", "only ours: a/new.py"]

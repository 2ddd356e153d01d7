"""Benchmarks, most of them beside a peer. `./nox -s bench -- --help` lists them."""

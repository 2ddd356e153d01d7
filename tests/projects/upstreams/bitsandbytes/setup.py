from fixture_setup import demand, package
from setuptools import setup

demand(BNB_SKIP_CMAKE="1")
setup(
    name="bitsandbytes",
    version="0.49.2",
    install_requires=["torch>=2.3,<3"],
    **package("bitsandbytes"),
)

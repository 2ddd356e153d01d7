name: Set up cuwheels
description: Install cuwheels from this checkout, and make room for its toolchain.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    # A hosted runner promises 14 GB, and one stack takes about 8.
    - run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/ghc
      shell: bash
    # Ubuntu 24.04 forbids the sandbox's user namespaces.
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      shell: bash
    - run: pip install --constraint constraints.txt --editable '.[github,hf,s3]'
      shell: bash

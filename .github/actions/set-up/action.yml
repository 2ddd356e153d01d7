name: Set up cuwheels
description: Install cuwheels from this checkout, with its own `python`, and make room for it.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - run: | # zizmor: ignore[github-env] the path is the runner's own
        PYTHON=python sh "$GITHUB_ACTION_PATH/set-up.sh"
        echo "$RUNNER_TEMP/cuwheels/bin" >>"$GITHUB_PATH"
      shell: bash

name: Tests
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true
jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        sessions: [lint tests, check -- slow, check -- switches]
    env:
      CUWHEELS_TEST_IMAGE: docker.io/library/ubuntu:24.04
      CUWHEELS_TEST_BROWSER: google-chrome
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests install earlier releases
      - uses: ./.github/actions/set-up
      - run: sh .ci/prepare-machine
      - run: ./nox -s $SESSIONS
        env:
          SESSIONS: ${{ matrix.sessions }}

name: Reproduce
on:
  schedule:
    - cron: "41 3 * * 3"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  reproduce:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        recipe: [xformers, causal-conv1d]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: cuwheels build "$RECIPE" --runner container
        env:
          RECIPE: ${{ matrix.recipe }}
      - run: cuwheels reproduce dist/*/*.whl --runner sandbox

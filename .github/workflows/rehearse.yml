# Rehearses the recipes that a pull request touches, and all of them once a week.
name: Rehearse
on:
  pull_request:
    paths: ["recipes/**", "patches/**", "stacks/**"]
  schedule:
    - cron: "23 1 * * 6"
  workflow_dispatch:
  workflow_call:
    inputs:
      commit:
        description: The commit to rehearse.
        type: string
      base:
        description: Rehearse only what has changed since this commit.
        type: string
permissions:
  contents: read
concurrency:
  group: rehearse-${{ inputs.commit || github.ref }}
  cancel-in-progress: true
defaults:
  run:
    shell: bash

jobs:
  choose:
    runs-on: ubuntu-24.04
    outputs:
      rehearsals: ${{ steps.choose.outputs.rehearsals }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          ref: ${{ inputs.commit }}
          fetch-depth: 0 # to compare with the pull request's base
      - uses: ./.github/actions/set-up
      - id: choose
        run: |
          rehearsals=$(python -m tools.choose_rehearsals "$BASE")
          echo "rehearsals=$rehearsals" >>"$GITHUB_OUTPUT"
        env:
          BASE: ${{ inputs.base || github.event.pull_request.base.sha }}

  rehearse:
    needs: choose
    if: fromJSON(needs.choose.outputs.rehearsals)[0]
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.choose.outputs.rehearsals) }}
    env:
      RECIPE: ${{ matrix.recipe }}
      STACK: ${{ matrix.stack }}
      OPTIONS: ${{ matrix.options }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          ref: ${{ inputs.commit }}
      - uses: ./.github/actions/set-up
      - run: |
          read -ra options <<<"$OPTIONS"
          cuwheels build "$RECIPE" --stack "$STACK" "${options[@]}" --time-limit 5h
      - run: python -m tools.compare_files "$RECIPE" --stack "$STACK"
      # The locks hold the commits and hashes that only a connected machine can find.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: locks ${{ matrix.recipe }} ${{ matrix.stack }}
          path: recipes/${{ matrix.recipe }}.lock
          if-no-files-found: ignore
      - if: ${{ failure() }}
        uses: actions/upload-artifact@v7
        with:
          name: logs ${{ matrix.recipe }} ${{ matrix.stack }}
          path: ~/.cache/cuwheels/v1/logs

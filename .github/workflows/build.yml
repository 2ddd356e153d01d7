# Runs one stage of rebuild.yml: any shards, and then the jobs that make the wheels.
name: Build
on:
  workflow_call:
    inputs:
      jobs:
        description: The stage, as `cuwheels preflight --json` gives it.
        type: string
        required: true
      from-scratch:
        type: boolean
permissions:
  actions: read # earlier runs' compile results
  contents: read
env:
  # A job is cut off after six hours, and its work still has to be saved.
  TIME_LIMIT: ${{ vars.WHEELS_TIME_LIMIT || '5h20m' }}

jobs:
  shards:
    name: ${{ matrix.job.recipe }} on ${{ matrix.job.stack }}, shard ${{ matrix.job.shard }}
    if: fromJSON(inputs.jobs).shards[0]
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(inputs.jobs).shards }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: ./.github/actions/compile
        with:
          job: ${{ toJSON(matrix.job) }}
          name: shard-${{ strategy.job-index }}
          from-scratch: ${{ inputs.from-scratch }}
          time-limit: ${{ env.TIME_LIMIT }}

  wheels:
    name: ${{ matrix.job.recipe }} on ${{ matrix.job.stack }}
    needs: shards
    # What a shard did not finish is compiled here.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(inputs.jobs).wheels }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: ./.github/actions/compile
        with:
          job: ${{ toJSON(matrix.job) }}
          name: all
          from-scratch: ${{ inputs.from-scratch }}
          time-limit: ${{ env.TIME_LIMIT }}
      # Also after a failure, which may have come with a later Python.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: wheels ${{ matrix.job.recipe }} ${{ matrix.job.stack }} ${{ github.run_attempt }}
          path: |
            dist
            ${{ matrix.job.needs_torch && '!dist/*/torch-*' || '' }}
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 14

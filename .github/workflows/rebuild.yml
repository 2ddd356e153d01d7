# Builds and publishes whatever is not yet published. docs/releasing.md lists its settings.
name: Rebuild
on:
  schedule:
    - cron: "17 2 * * 1"
  workflow_dispatch:
  workflow_call:
    inputs:
      from-scratch:
        description: Take no compile result from an earlier run.
        type: boolean
    secrets:
      HF_TOKEN:
        required: false
      WHEELS_GITHUB_TOKEN:
        required: false
permissions:
  actions: read # earlier runs' compile results
  contents: read
# Two runs must never write the listing at once.
concurrency: wheels
defaults:
  run:
    shell: bash
env:
  TARGET: ${{ vars.WHEELS_TARGET || format('github://{0}', github.repository) }}

jobs:
  preflight:
    runs-on: ubuntu-24.04
    # It tries what the last jobs will do, so it needs their permissions.
    permissions:
      actions: read # earlier runs' compile results, and the rules for deploying
      attestations: write # a trial attestation
      contents: write # a trial release
      id-token: write # a trial attestation
      pages: read # their source and address
    outputs:
      run: ${{ steps.plan.outputs.run }}
      attest: ${{ vars.WHEELS_ATTEST || fromJSON(steps.plan.outputs.run || '{}').can_attest }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: plan
        # xargs splits the words as a shell would, quotes included, but runs nothing in them.
        run: |
          xargs cuwheels preflight --to "$TARGET" --json <<<"$WHAT" >run.json
          echo "run=$(jq --compact-output . run.json)" >>"$GITHUB_OUTPUT"
        env:
          WHAT: ${{ vars.WHEELS_PLAN || 'xformers causal-conv1d flash-attn --python 3.12,3.13 --stack torch2.12.0-cu133 --stack newest' }}
          GITHUB_TOKEN: ${{ github.token }}
          GH_TOKEN: ${{ secrets.WHEELS_GITHUB_TOKEN }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - id: trial
        if: fromJSON(steps.plan.outputs.run).publish[0] && (vars.WHEELS_ATTEST || toJSON(fromJSON(steps.plan.outputs.run).can_attest)) == 'true'
        uses: actions/attest-build-provenance@v4
        with:
          subject-path: run.json
      - if: failure() && steps.trial.outcome == 'failure'
        run: echo "::error::This repository cannot make attestations. Set the variable WHEELS_ATTEST to false."

  # A stack that builds its own torch does so once, before its packages.
  torch-shards:
    name: ${{ matrix.job.name }} on ${{ matrix.job.stack }}, shard ${{ matrix.job.shard }}
    needs: preflight
    if: ${{ !cancelled() && needs.preflight.result == 'success' && fromJSON(needs.preflight.outputs.run).torch.shards[0] }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.preflight.outputs.run).torch.shards }}
    steps: &compile
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: matrix.job.needs_torch
        uses: actions/download-artifact@v8
        with:
          pattern: wheels torch ${{ matrix.job.stack }} *
          github-token: ${{ github.token }}
          path: dist
          merge-multiple: true
      - if: matrix.job.needs_torch
        run: compgen -G 'dist/*/torch-*.whl' || { echo "::error::The stack's torch was not built."; exit 1; }
      - uses: ./
        with:
          arguments: --pinned-only ${{ matrix.job.quoted }}
          name: ${{ matrix.job.name }} ${{ matrix.job.stack }}
          part: ${{ matrix.job.part }}
          time-limit: ${{ vars.WHEELS_TIME_LIMIT || '5h20m' }}
          # What a shard has no time for is compiled by the next job.
          may-pause: ${{ matrix.job.part != 'all' }}
          wheels: |
            dist
            ${{ matrix.job.needs_torch && '!dist/*/torch-*' || '' }}
          # GitHub evicts its cache after a week. The published results take its place.
          cache: false
          remote-cache: ${{ !inputs.from-scratch && env.TARGET || '' }}
          # A build that timed out has published nothing, so it resumes from its artifact.
          earlier-run: ${{ !inputs.from-scratch && matrix.job.earlier.run || '' }}
          earlier-artifacts: ${{ matrix.job.earlier.pattern }}

  torch:
    name: ${{ matrix.job.name }} on ${{ matrix.job.stack }}
    needs: [preflight, torch-shards]
    if: ${{ !cancelled() && needs.preflight.result == 'success' && fromJSON(needs.preflight.outputs.run).torch.wheels[0] }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.preflight.outputs.run).torch.wheels }}
    steps: *compile

  shards:
    name: ${{ matrix.job.name }} on ${{ matrix.job.stack }}, shard ${{ matrix.job.shard }}
    needs: [preflight, torch]
    if: ${{ !cancelled() && needs.preflight.result == 'success' && fromJSON(needs.preflight.outputs.run).packages.shards[0] }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.preflight.outputs.run).packages.shards }}
    steps: *compile

  # What a shard did not finish is compiled here.
  wheels:
    name: ${{ matrix.job.name }} on ${{ matrix.job.stack }}
    needs: [preflight, shards]
    if: ${{ !cancelled() && needs.preflight.result == 'success' && fromJSON(needs.preflight.outputs.run).packages.wheels[0] }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.preflight.outputs.run).packages.wheels }}
    steps: *compile

  publish:
    needs: [preflight, wheels]
    # One recipe's failure does not hold back the others.
    if: ${{ !cancelled() && needs.preflight.result == 'success' && fromJSON(needs.preflight.outputs.run).publish[0] }}
    runs-on: ubuntu-24.04
    permissions:
      actions: read # the wheels and compile results of earlier attempts
      attestations: write # provenance
      contents: write # GitHub Releases
      id-token: write # provenance
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/download-artifact@v8
        with:
          pattern: wheels *
          github-token: ${{ github.token }}
          path: dist
          merge-multiple: true
      - run: compgen -G 'dist/*/*.whl' || { echo "::error::No job made a wheel."; exit 1; }
      # The job that made a wheel has all its results, those of its shards included.
      - uses: actions/download-artifact@v8
        with:
          pattern: results * all *
          github-token: ${{ github.token }}
          path: results
      - run: find . -path './results/*.tar' -exec cuwheels cache import {} ';' -delete
      - if: needs.preflight.outputs.attest == 'true'
        uses: actions/attest-build-provenance@v4
        with:
          subject-path: dist/*/*.whl
      - run: |
          mapfile -t arguments < <(jq --raw-output '.publish[], "--url=" + .url' <<<"$RUN")
          cuwheels publish dist --to "$TARGET" --compile-results "${arguments[@]}"
        env:
          RUN: ${{ needs.preflight.outputs.run }}
          GITHUB_TOKEN: ${{ github.token }}
          GH_TOKEN: ${{ secrets.WHEELS_GITHUB_TOKEN }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}

  # On every run, so that a yank reaches the index too.
  pages:
    needs: publish
    if: ${{ !cancelled() && github.ref_type != 'tag' }}
    uses: ./.github/workflows/pages.yml
    permissions:
      contents: write # a commit to deploy under
      id-token: write # to deploy
      pages: write # to deploy
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      WHEELS_GITHUB_TOKEN: ${{ secrets.WHEELS_GITHUB_TOKEN }}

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
permissions:
  contents: read
# Two runs must never write the listing at once.
concurrency: wheels
defaults:
  run:
    shell: bash
env:
  TARGET: ${{ vars.WHEELS_TARGET || format('github://{0}', github.repository) }}
  # A job is cut off after six hours, and its work still has to be saved.
  TIME_LIMIT: 5h20m

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: plan
        run: |
          read -ra what <<<"$WHAT"
          cuwheels plan "${what[@]}" --unpublished "$TARGET" --json >plan.json
          echo "jobs=$(jq --compact-output .jobs plan.json)" >>"$GITHUB_OUTPUT"
        env:
          WHAT: ${{ vars.WHEELS_PLAN || 'xformers causal-conv1d flash-attn --python 3.12,3.13' }}
          GITHUB_TOKEN: ${{ github.token }}

  shards:
    needs: plan
    if: fromJSON(needs.plan.outputs.jobs).shards[0]
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs).shards }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - if: ${{ !inputs.from-scratch }}
        uses: actions/cache/restore@v4
        with:
          path: results
          key: results-${{ matrix.recipe }}/${{ matrix.stack }}/
          restore-keys: results-${{ matrix.recipe }}/
      - run: |
          find . -path './results/*.tar' -exec cuwheels cache import {} +
          cuwheels build "$RECIPE" --stack "$STACK" --python "$PYTHON" --shard "$SHARD" \
            --pinned-only --time-limit "$TIME_LIMIT"
        env:
          RECIPE: ${{ matrix.recipe }}
          STACK: ${{ matrix.stack }}
          PYTHON: ${{ matrix.python }}
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        run: cuwheels cache export "shard/$NUMBER.tar"
        env:
          NUMBER: ${{ strategy.job-index }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard ${{ matrix.recipe }} ${{ matrix.stack }} ${{ strategy.job-index }}
          path: shard
          compression-level: 0
          retention-days: 3

  wheels:
    needs: [plan, shards]
    # What a shard did not finish is compiled here.
    if: ${{ !cancelled() && needs.plan.result == 'success' && fromJSON(needs.plan.outputs.jobs).wheels[0] }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs).wheels }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - if: ${{ !inputs.from-scratch }}
        uses: actions/cache/restore@v4
        with:
          path: results
          key: results-${{ matrix.recipe }}/${{ matrix.stack }}/
          restore-keys: results-${{ matrix.recipe }}/
      - uses: actions/download-artifact@v5
        with:
          pattern: shard ${{ matrix.recipe }} ${{ matrix.stack }} *
          path: results
          merge-multiple: true
      - run: |
          find . -path './results/*.tar' -exec cuwheels cache import {} +
          rm -rf results
          cuwheels build "$RECIPE" --stack "$STACK" --python "$PYTHON" \
            --pinned-only --time-limit "$TIME_LIMIT"
        env:
          RECIPE: ${{ matrix.recipe }}
          STACK: ${{ matrix.stack }}
          PYTHON: ${{ matrix.python }}
      - if: ${{ !cancelled() }}
        run: cuwheels cache export results/all.tar
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: results
          key: results-${{ matrix.recipe }}/${{ matrix.stack }}/${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels ${{ matrix.recipe }} ${{ matrix.stack }}
          path: dist
          compression-level: 0

  publish:
    needs: wheels
    # One recipe's failure does not hold back the others.
    if: ${{ !cancelled() && needs.wheels.result != 'skipped' }}
    runs-on: ubuntu-24.04
    permissions:
      attestations: write # provenance
      contents: write # GitHub Releases
      id-token: write # provenance and Pages
      pages: write # the index
    environment: github-pages
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/download-artifact@v5
        with:
          pattern: wheels *
          path: dist
          merge-multiple: true
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: dist/*/*.whl
      - id: pages
        uses: actions/configure-pages@v5
      - run: cuwheels publish dist --to "$TARGET" --site site --url "$URL"
        env:
          URL: ${{ steps.pages.outputs.base_url }}
          GITHUB_TOKEN: ${{ github.token }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - uses: actions/deploy-pages@v4

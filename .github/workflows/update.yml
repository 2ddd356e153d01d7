# Follows upstream: a stack for a new torch and pins for new releases, as a rehearsed pull request.
name: Update
on:
  schedule:
    - cron: "47 1 * * 4"
  workflow_dispatch:
permissions: {}
concurrency: update
defaults:
  run:
    shell: bash

jobs:
  propose:
    runs-on: ubuntu-24.04
    permissions:
      contents: write # the branch
      pull-requests: write # to open one
    outputs:
      commit: ${{ steps.propose.outputs.commit }}
      number: ${{ steps.propose.outputs.number }}
    steps:
      - uses: actions/checkout@v5 # zizmor: ignore[artipacked] it pushes, and uploads nothing
        with:
          persist-credentials: true
      - uses: ./.github/actions/set-up
      - run: cuwheels outdated --update --json >"$RUNNER_TEMP/update.json"
      - id: propose
        run: python -m tools.propose_update open "$RUNNER_TEMP/update.json" >>"$GITHUB_OUTPUT"
        env:
          GITHUB_TOKEN: ${{ github.token }}

  # Here, since a pull request that a workflow opens starts no workflow itself.
  rehearse:
    needs: propose
    if: needs.propose.outputs.commit
    uses: ./.github/workflows/rehearse.yml
    permissions:
      contents: read
    with:
      commit: ${{ needs.propose.outputs.commit }}
      base: ${{ github.sha }}

  report:
    needs: [propose, rehearse]
    if: ${{ !cancelled() && needs.propose.outputs.commit }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: python -m tools.propose_update report "$NUMBER" "$RESULT"
        env:
          NUMBER: ${{ needs.propose.outputs.number }}
          RESULT: ${{ needs.rehearse.result }}
          GITHUB_TOKEN: ${{ github.token }}

  # GitHub stops schedules after 60 days with no commit. Enabling a workflow starts that count anew.
  keep-schedules:
    runs-on: ubuntu-24.04
    permissions:
      actions: write # to enable workflows
    steps:
      - run: |
          api() { curl --fail-with-body --silent --show-error --oauth2-bearer "$TOKEN" "$@"; }
          api "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/workflows" |
            jq --raw-output '.workflows[] | select(.state == "active") | select(.path | startswith(".github/")) | .url' |
            while read -r url; do api --request PUT "$url/enable"; done
        env:
          TOKEN: ${{ github.token }}

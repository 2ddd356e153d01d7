name: Release
on:
  push:
    tags: ["v*"]
permissions: {}
jobs:
  release:
    uses: ./.github/workflows/rebuild.yml
    with:
      from-scratch: true
    permissions:
      actions: read # the rules for deploying
      attestations: write # provenance
      contents: write # GitHub Releases
      id-token: write # provenance
      pages: write # which rebuild.yml declares
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      WHEELS_GITHUB_TOKEN: ${{ secrets.WHEELS_GITHUB_TOKEN }}

  # From the default branch, since GitHub drops a tag's deployment of a commit that it has deployed.
  pages:
    needs: release
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      actions: write # to start a workflow
    steps:
      - run: |
          jq --null-input '{ref: env.BRANCH}' |
            curl --fail-with-body --silent --show-error --oauth2-bearer "$TOKEN" --json @- \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/workflows/pages.yml/dispatches"
        shell: bash
        env:
          BRANCH: ${{ github.event.repository.default_branch }}
          TOKEN: ${{ github.token }}

# Writes the index's pages from what is published, and deploys them.
name: Pages
on:
  workflow_dispatch:
  workflow_call:
    secrets:
      HF_TOKEN:
        required: false
      WHEELS_GITHUB_TOKEN:
        required: false
permissions: {}
jobs:
  deploy:
    runs-on: ubuntu-24.04
    concurrency: pages
    environment: github-pages
    permissions:
      contents: write # a commit to deploy under, if this one's pages have been deployed before
      id-token: write # to deploy
      pages: write # to deploy
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: pages
        uses: actions/configure-pages@v6
      - run: cuwheels pages "$TARGET" --out site --url "$URL"
        env:
          TARGET: ${{ vars.WHEELS_TARGET || format('github://{0}', github.repository) }}
          URL: ${{ steps.pages.outputs.base_url }}
          GITHUB_TOKEN: ${{ github.token }}
          GH_TOKEN: ${{ secrets.WHEELS_GITHUB_TOKEN }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      # Each attempt has its own name, since two artifacts of one name cannot be deployed.
      - id: upload
        uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: site
      - uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}
      - run: python -m tools.deploy_pages site "$URL" "$ARTIFACT"
        env:
          ARTIFACT: ${{ steps.upload.outputs.artifact_id }}
          GITHUB_TOKEN: ${{ github.token }}
          URL: ${{ steps.pages.outputs.base_url }}

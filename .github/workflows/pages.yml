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
      contents: read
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
      - uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: site
      - uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}
      # GitHub has been known to report success and keep the old pages. Its CDN holds them for 10 minutes.
      - if: ${{ !github.event.repository.private }}
        run: |
          for _ in {1..45}; do
            curl --fail --silent --location "$URL/wheels.json" | cmp --silent - site/wheels.json && exit
            sleep 15
          done
          echo "::error::$URL still serves other pages. Push any commit, and run Pages again."
          exit 1
        shell: bash
        env:
          URL: ${{ steps.pages.outputs.base_url }}

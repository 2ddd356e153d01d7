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
      attestations: write # provenance
      contents: write # GitHub Releases
      id-token: write # provenance and Pages
      pages: write # the index
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}

# A tag such as v0.1.0 publishes the image and the chart. CONTRIBUTING.md has the settings it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check the tag against the version
        run: test "$GITHUB_REF_NAME" = "v$(make -s version)"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Log in
        env:
          LOGIN: ${{ vars.REGISTRY_USER || github.actor }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          host=${REGISTRY:?set the repository variable REGISTRY}
          docker login "${host%%/*}" --username "$LOGIN" --password-stdin <<<"$TOKEN"
          helm registry login "${host%%/*}" --username "$LOGIN" --password-stdin <<<"$TOKEN"
      - run: make release
      - name: Make the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.tgz dist/install.yaml --generate-notes --verify-tag

name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  unprivileged:
    name: ${{ matrix.targets }} (${{ matrix.runner }}, Python ${{ matrix.python }})
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, python: "3.11", targets: lint test}
          - {runner: ubuntu-24.04, python: "3.11", targets: crash-test install-test}
          - {runner: ubuntu-24.04-arm, python: "3.x", targets: demo test}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements*.txt
      - name: Install the tests' programs, without their services
        run: |
          sudo systemctl mask docker-registry.service nginx.service
          sudo apt-get update -qq
          sudo apt-get install -qq --yes nginx-light libarchive-tools docker-registry zstd xz-utils pigz
      - run: make ${{ matrix.targets }}

  lab:
    name: ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The lab needs Debian and root. Its nodes' overlay mounts can't sit on the container's own.
    container:
      image: python:3.11-bookworm
      options: --privileged --cgroupns=host --init
      volumes: [/scratch]
    env:
      TMPDIR: /scratch
    strategy:
      fail-fast: false
      matrix:
        include:
          - targets: chart-test contract-test network-test runtime-test
          - targets: kernel-test
          - targets: classic-test
          - targets: gates-test
          - targets: lab-test
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: mamba-org/setup-micromamba@v2
        with: {micromamba-binary-path: /usr/local/bin/micromamba, init-shell: none}
      - run: apt-get update -qq && apt-get install -qq --yes --no-install-recommends busybox wireguard-go wireguard-tools
      - run: make ${{ matrix.targets }}

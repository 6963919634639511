name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # New releases of the dependencies arrive without a commit.

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15] # x86-64 and arm64
        python: ["3.11", "3.12", "3.13", "3.14"]
        dependencies: [oldest, newest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox uv
      - run: nox --sessions tests --python ${{ matrix.python }} --keywords ${{ matrix.dependencies }}

  checks:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04]
        session: [lint, types, packages, downstream, docs]
        include:
          - { os: macos-15, session: packages }
          - { os: macos-15, session: downstream }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.14
            3.13
            3.12
            3.11
      - run: python -m pip install nox uv
      - run: nox --sessions ${{ matrix.session }}

  fuzz:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install nox uv
      - run: nox --sessions fuzz -- --seeds "${GITHUB_RUN_NUMBER}000:${GITHUB_RUN_NUMBER}999"

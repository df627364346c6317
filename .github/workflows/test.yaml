# Lint, types and tests. The cluster tests and the tests on the public data are left to .ci/run.
name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      # GitHub sets CI, under which a test that lacks a tool or the data fails. The data is not in the repository.
      EVALRUN_SKIP_DATA_TESTS: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a test installs the package from this repository's git URL
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('tests/support/needs.py') }}
      - name: Install the package and the programs that the tests use
        run: |
          sudo apt-get update -qq
          make setup tools
      - run: make test test-slow

# The self-test and the tests of cells and sessions on each platform. `.ci/run` is the whole suite.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux x86-64, runner: ubuntu-24.04 }
          - { name: Linux ARM64, runner: ubuntu-24.04-arm }
          - { name: macOS, runner: macos-15 }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The last runs Recoil. The tests also run cells on the others.
          python-version: |
            3.9
            3.14
            3.13
      - name: Install bubblewrap
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          # Ubuntu denies bubblewrap its user namespace by default.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install, lint and check types
        run: ./dev check
      - name: Self-test
        if: ${{ !cancelled() }}
        shell: bash
        run: .venv/bin/recoil doctor --self-test | tee self-test.txt
      - name: Publish the self-test's report
        if: ${{ !cancelled() }}
        run: sed 's/^/    /' self-test.txt >> "$GITHUB_STEP_SUMMARY"
      - name: Test cells and sessions
        if: ${{ !cancelled() }}
        run: ./dev test --numprocesses 3 --dist loadfile -m "not slow" tests/kernel tests/processes tests/sessions
      - name: Test the sandbox
        if: ${{ !cancelled() && runner.os == 'Linux' }}
        run: ./dev test -m "not slow" tests/sandbox

# Recoil speaks MCP without the SDK's server. This job shows when a new SDK or protocol version
# answers differently. To follow it, start at `REVISIONS` in src/recoil/server/protocol.py.
name: Newest MCP SDK

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install bubblewrap
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          # Ubuntu denies bubblewrap its user namespace by default.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install Recoil with its pinned dependencies
        run: ./dev check
      - name: Replace the SDK with the newest
        run: .venv/bin/uv pip install --python .venv/bin/python --upgrade mcp
      - name: Compare the answers, and use the SDK as a client
        run: .venv/bin/pytest -m "not slow" tests/server tests/upstream

# For .github/workflows/. It expects patternbench in requirements.txt, and these to be committed:
#   bench.toml   your suites, patterns, models and [gate] rules
#   ci/          what `patternbench record ci/recording` writes
name: Agent accuracy

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

env:
  # After `patternbench tune`, name the bench.toml that it wrote.
  CONFIG: bench.toml

jobs:
  # Checks patterns, tools and graders against recorded replies. It needs no model.
  replay:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - run: patternbench run --config "$CONFIG" --replay ci/recording --out runs/ci
      # The gate also runs if some episodes have no verdict, and names them.
      - if: ${{ !cancelled() }}
        run: >-
          patternbench gate runs/ci --config "$CONFIG" --baseline ci/baseline.json
          --junit runs/ci/gate.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: replay
          path: runs/ci

  # Checks prompts and the model too. Start it by hand, once you have a runner of your own.
  live:
    if: github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, linux]
    # Two runs on one GPU would spoil each other's latency.
    concurrency: gpu
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: patternbench run --config "$CONFIG" --out runs/ci --report
      - if: ${{ !cancelled() }}
        run: >-
          patternbench gate runs/ci --config "$CONFIG" --baseline ci/baseline.json
          --junit runs/ci/gate.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: live
          path: |
            runs/ci
            reports/ci

name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  grid:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v5 # it cleans the workspace, so nothing is reused from last night
        with:
          persist-credentials: false
      - run: echo "VENV=$RUNNER_TOOL_CACHE/trainlab/nightly" >> "$GITHUB_ENV"
      - run: make gpu-check OUT=runs/nightly/gpu-check ARGS="--minutes 45"
      - name: Show its figures
        if: ${{ !cancelled() && hashFiles('runs/nightly/gpu-check/summary.md') != '' }}
        run: cat runs/nightly/gpu-check/summary.md >> "$GITHUB_STEP_SUMMARY"
      - run: make bench DEVICE=cuda OUT=runs/nightly REPORT=runs/nightly/report
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nightly-${{ github.run_number }}
          path: runs/nightly
          retention-days: 90
          if-no-files-found: error

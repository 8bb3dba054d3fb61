# docs/ci.md has the runner's set-up, and the repository setting that keeps forks off it.
name: Gate

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]

permissions:
  contents: read

concurrency:
  group: gate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  measure:
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.event.label.name != 'gate-accepted'
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit, and the base as its first parent
          persist-credentials: false
      - name: Give each side the versions that it pins
        run: |
          for side in BASE_VENV=HEAD^1 VENV=HEAD; do
            pins=$(git rev-parse "${side#*=}:constraints.txt")
            venv="$RUNNER_TOOL_CACHE/trainlab/$pins"
            if [ ! -e "$venv/pins.txt" ]; then
              python3 -m venv --clear "$venv"
              git show "$pins" > "$venv/draft.txt"
              "$venv/bin/python" -m pip install --quiet --requirement "$venv/draft.txt"
              mv "$venv/draft.txt" "$venv/pins.txt"
            fi
            echo "${side%=*}=$venv" >> "$GITHUB_ENV"
          done
      - run: make regress DEVICE=cuda BASE=HEAD^1
      - name: Show the verdict
        if: ${{ !cancelled() && hashFiles('runs/regress/comparison.md') != '' }}
        run: cat runs/regress/comparison.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: runs/regress

  # Require this job, not the one above: GitHub counts a skipped job as a success.
  gate:
    needs: measure
    if: ${{ always() }}
    runs-on: ubuntu-latest
    steps:
      - name: Pass only what was measured and passed, or was accepted
        env:
          RESULT: ${{ needs.measure.result }}
          ACCEPTED: ${{ github.event.label.name == 'gate-accepted' }}
        run: |
          if [ "$RESULT" = skipped ] && [ "$ACCEPTED" != true ]; then
            echo "::error::A fork's code does not run on the GPU. Push it to a branch of this repository."
          fi
          [ "$RESULT" = success ] || [ "$ACCEPTED" = true ]

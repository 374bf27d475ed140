name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 350 # hosted runners stop a job after six hours
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ".[all]"
      # A cache entry cannot be changed, so each night saves a new one and restores the latest.
      - uses: actions/cache/restore@v4
        with:
          path: |
            .hypothesis
            nightly
          key: opfuzz-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: opfuzz-
      - run: >-
          opfuzz run --profile nightly --time 5h --out nightly
          --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: always()
        run: opfuzz report nightly
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: |
            .hypothesis
            nightly
          key: opfuzz-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: opfuzz-report
          path: |
            nightly/report.html
            nightly/findings
            junit.xml

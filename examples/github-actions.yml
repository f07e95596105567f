# Scans the target in sakshi.yaml, shows the findings in code scanning, and keeps the receipt.
# docs/command-line.md says how to set it up.
name: sakshi

# Not on pull requests: whoever can edit sakshi.yaml chooses where the target's key is sent.
on:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions: {}

env:
  # Fill this in: a git URL with a commit, or a path in this repository such as ./vendor/sakshi.
  SAKSHI_SOURCE: git+https://example.com/you/sakshi.git@COMMIT

jobs:
  scan:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      security-events: write # to upload SARIF
      actions: read # the upload needs it in a private repository
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"

      - name: Install
        run: python -m pip install "$SAKSHI_SOURCE"

      # Any exit code but 0 fails the job: 1 is a proven failure, and 3 is no conclusion.
      - name: Scan
        env:
          SAKSHI_API_KEY: ${{ secrets.SAKSHI_API_KEY }}
          SAKSHI_SIGNING_KEY: ${{ secrets.SAKSHI_SIGNING_KEY }}
        run: |
          : "${SAKSHI_SIGNING_KEY:?is not set, so nobody could tell who signed the receipt}"
          sakshi key show > signer.txt
          sakshi scan --out evidence/results.json

      - name: Write the reports
        id: reports
        if: ${{ !cancelled() && hashFiles('evidence/results.json') != '' }}
        run: |
          sakshi report evidence/results.json --trust signer.txt -o evidence/results.sarif
          sakshi report evidence/results.json --trust signer.txt -o evidence/report.html

      - name: Keep the receipt
        if: ${{ always() && hashFiles('evidence/results.receipt') != '' }}
        uses: actions/upload-artifact@v7
        with:
          name: sakshi-evidence
          path: evidence
          if-no-files-found: error

      - name: Upload the findings
        if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: evidence/results.sarif
          category: sakshi

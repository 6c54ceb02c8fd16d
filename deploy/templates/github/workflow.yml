# Copy to .github/workflows/models.yml. Set the variable PACKHOUSE_REPOSITORY to your copy of packhouse,
# as OWNER/NAME, the variable PACKHOUSE_SERVER, and the secret PACKHOUSE_TOKEN.
name: Models

on:
  pull_request:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.PACKHOUSE_REPOSITORY }}
          path: .packhouse-source
      - uses: ./.packhouse-source/deploy/templates/github
        with:
          server: ${{ vars.PACKHOUSE_SERVER }}
          token: ${{ secrets.PACKHOUSE_TOKEN }}
          publish: ${{ github.ref_type == 'tag' }}
          key: packhouse.pub
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: models
          path: |
            bundled-models
            packhouse.lock
            packhouse.intoto.jsonl
            packhouse-junit.xml
            packhouse-report.md

# Copy to .github/workflows/models.yml. Set the variable PACKHOUSE_REPOSITORY to your copy of packhouse,
# as OWNER/NAME, the variable PACKHOUSE_SERVER, and these secrets:
#   PACKHOUSE_TOKEN             for checks: read and build, and run-code for Python and file sources
#   PACKHOUSE_RELEASE_TOKEN     for tags, which publish: those scopes and release
#   PACKHOUSE_REPOSITORY_TOKEN  if your copy is private: a GitHub token that can read its contents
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
          # A workflow's own token reads no other private repository.
          token: ${{ secrets.PACKHOUSE_REPOSITORY_TOKEN || github.token }}
          persist-credentials: false
          path: .packhouse-source
      - uses: ./.packhouse-source/deploy/templates/github
        with:
          server: ${{ vars.PACKHOUSE_SERVER }}
          token: ${{ github.ref_type == 'tag' && secrets.PACKHOUSE_RELEASE_TOKEN || secrets.PACKHOUSE_TOKEN }}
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

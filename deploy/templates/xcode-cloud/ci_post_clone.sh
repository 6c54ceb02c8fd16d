#!/bin/sh
# Copy to ci_scripts/, beside the Xcode project. It runs before packages are resolved, so the project can
# depend on the local package bundled-models/ios. In the workflow's environment set PACKHOUSE_SERVER,
# PACKHOUSE_TOKEN (secret) and PACKHOUSE_SOURCE: where pip finds your copy of packhouse.
set -eu

cd "$CI_PRIMARY_REPOSITORY_PATH"

if ! command -v packhouse >/dev/null; then
    brew install --quiet python@3.12
    tools=$(mktemp -d)
    "$(brew --prefix python@3.12)/bin/python3.12" -m venv "$tools"
    "$tools/bin/pip" install --quiet "$PACKHOUSE_SOURCE"
    PATH="$tools/bin:$PATH"
fi

# A tag's build publishes.
packhouse release check release.yaml --out bundled-models ${CI_TAG:+--publish}
packhouse release verify --key packhouse.pub --out bundled-models

name: packhouse release check
description: Says whether an app's models may ship, and fetches them if they may.

inputs:
  server:
    description: The packhouse server's address.
    required: true
  token:
    description: A token with the read and build scopes; run-code for Python and file sources; release to publish.
    required: true
  file:
    description: The release file.
    default: release.yaml
  out:
    description: The folder for the Swift package and the Android module.
    default: bundled-models
  junit:
    description: Where to write the JUnit report.
    default: packhouse-junit.xml
  markdown:
    description: Where to write the report for a pull request.
    default: packhouse-report.md
  publish:
    description: If "true", a release that passes is published.
    default: "false"
  key:
    description: The server's public key. If it is given, the provenance and the fetched files are verified.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install the client
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/packhouse"
        "$RUNNER_TEMP/packhouse/bin/pip" install --quiet "$GITHUB_ACTION_PATH/../../.."

    # Inputs reach the script as variables, so that none can be read as shell code.
    - name: Check the release
      shell: bash
      env:
        PACKHOUSE_SERVER: ${{ inputs.server }}
        PACKHOUSE_TOKEN: ${{ inputs.token }}
        FILE: ${{ inputs.file }}
        OUT: ${{ inputs.out }}
        JUNIT: ${{ inputs.junit }}
        MARKDOWN: ${{ inputs.markdown }}
        PUBLISH: ${{ inputs.publish }}
        KEY: ${{ inputs.key }}
      run: |
        PATH="$RUNNER_TEMP/packhouse/bin:$PATH"
        options=("--out=$OUT" "--junit=$JUNIT" "--markdown=$MARKDOWN")
        if [ "$PUBLISH" = true ]; then options+=(--publish); fi
        packhouse release check "${options[@]}" -- "$FILE"
        if [ -n "$KEY" ]; then
          packhouse release verify "--key=$KEY" "--out=$OUT" -- "$(dirname -- "$FILE")/packhouse.lock"
        fi

# Include this from .gitlab-ci.yml, and give the app's build job `needs: [models]`. Set the variables
# PACKHOUSE_SERVER, PACKHOUSE_TOKEN (masked) and PACKHOUSE_SOURCE: where pip finds your copy of packhouse.
models:
  stage: build
  image: python:3.12
  before_script:
    - pip install --quiet "$PACKHOUSE_SOURCE"
  script:
    # A tag's pipeline publishes.
    - packhouse release check release.yaml --junit packhouse-junit.xml --out bundled-models ${CI_COMMIT_TAG:+--publish}
    - packhouse release verify --key packhouse.pub --out bundled-models
  # Exit code 3 means that the service failed, not the models.
  retry:
    max: 2
    exit_codes: 3
  artifacts:
    when: always
    paths:
      - bundled-models
      - packhouse.lock
      - packhouse.intoto.jsonl
    reports:
      junit: packhouse-junit.xml

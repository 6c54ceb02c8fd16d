app: notes
models: [model.yaml]
candidate:
  - {build: 1.0-ios, format: coreml}
  - {build: 1.0-android, format: executorch, platform: android, runtime_version: "1.4", from_release: true}

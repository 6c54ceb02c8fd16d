name: tiny
version: 1
source: {python: "model.py:build"}
targets: [coreml, executorch, lite]

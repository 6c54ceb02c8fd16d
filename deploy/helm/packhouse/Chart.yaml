apiVersion: v2
name: packhouse
description: Turns PyTorch models into verified mobile packages. Bring your own Postgres, Redis and S3.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"

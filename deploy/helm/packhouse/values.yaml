image:
  # Required. Holds packhouse-api, packhouse-worker and packhouse-runner, built from deploy/Dockerfile.
  registry: ""
  # The chart's appVersion when empty.
  tag: ""
  pullSecrets: []

# Required. The name of a Secret with PACKHOUSE_DATABASE_URL, PACKHOUSE_REDIS_URL, PACKHOUSE_TOKEN and,
# unless the service account gives access to S3, PACKHOUSE_S3_ACCESS_KEY and PACKHOUSE_S3_SECRET_KEY.
existingSecret: ""
# An existing service account.
serviceAccountName: ""

# Variables for the API, the workers and the jobs. Secret ones belong in the Secret.
settings:
  PACKHOUSE_S3_BUCKET: packhouse

api:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  # How long a stopping worker may finish its job before it hands the job back.
  drainSeconds: 600
  # Keep these below the pod's limits, so that a greedy model fails alone and with a reason.
  jobMemory: 12Gi
  jobDisk: 50Gi
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 16Gi}
  # coremltools has no Linux wheel for Arm.
  nodeSelector: {kubernetes.io/arch: amd64}
  tolerations: []

runner:
  enabled: false
  replicas: 1
  # The name of a Secret whose PACKHOUSE_TOKEN has the runner scope.
  existingSecret: ""
  resources:
    limits: {nvidia.com/gpu: 1}
  nodeSelector: {kubernetes.io/arch: amd64}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

gc:
  # When `packhouse gc` runs; never, if empty.
  schedule: "17 3 * * *"

ingress:
  # No Ingress, if empty.
  host: ""
  className: ""
  tlsSecret: ""
  # Lift your controller's limit on body size here, and turn off its buffering.
  annotations: {}

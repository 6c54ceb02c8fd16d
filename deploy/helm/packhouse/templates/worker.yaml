apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "packhouse.metadata" (list $ "worker") | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels:
      {{- include "packhouse.selector" (list $ "worker") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "packhouse.selector" (list $ "worker") | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 30 }}
      # Makes the pod's pause process the first one, which reaps orphans.
      shareProcessNamespace: true
      {{- include "packhouse.pod" (list $ "worker") | nindent 6 }}
          args: [worker]
          {{- include "packhouse.environment" . | nindent 10 }}
          startupProbe:
            exec: &alive
              command: [python, -c, "import os, time; assert time.time() - os.path.getmtime(os.environ['PACKHOUSE_DATA_DIR'] + '/worker-alive') < 60"]
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec: *alive
            timeoutSeconds: 10

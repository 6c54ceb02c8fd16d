apiVersion: batch/v1
kind: Job
metadata:
  {{- include "packhouse.metadata" (list $ "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "packhouse.selector" (list $ "migrate") | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "packhouse.pod" (list $ "api") | nindent 6 }}
          args: [migrate]
          {{- include "packhouse.environment" . | nindent 10 }}

{{- if .Values.gc.schedule }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "packhouse.metadata" (list $ "gc") | nindent 2 }}
spec:
  schedule: {{ .Values.gc.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata:
          labels:
            {{- include "packhouse.selector" (list $ "gc") | nindent 12 }}
        spec:
          restartPolicy: Never
          {{- include "packhouse.pod" (list $ "api") | nindent 10 }}
              args: [gc]
              {{- include "packhouse.environment" . | nindent 14 }}
{{- end }}

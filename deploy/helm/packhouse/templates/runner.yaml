{{- if .Values.runner.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "packhouse.metadata" (list $ "runner") | nindent 2 }}
spec:
  replicas: {{ .Values.runner.replicas }}
  # A new pod would wait for the GPU that the old one holds.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "packhouse.selector" (list $ "runner") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "packhouse.selector" (list $ "runner") | nindent 8 }}
    spec:
      {{- include "packhouse.pod" (list $ "runner") | nindent 6 }}
          args: [runner, --server, "http://{{ include "packhouse.name" . }}-api:8400"]
          env:
            - name: PACKHOUSE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "set runner.existingSecret to the Secret that holds the runner's token" .Values.runner.existingSecret | quote }}
                  key: PACKHOUSE_TOKEN
{{- end }}

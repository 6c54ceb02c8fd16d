apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "packhouse.metadata" (list $ "api") | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels:
      {{- include "packhouse.selector" (list $ "api") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "packhouse.selector" (list $ "api") | nindent 8 }}
    spec:
      {{- include "packhouse.pod" (list $ "api") | nindent 6 }}
          args: [serve, --host, 0.0.0.0, --port, "8400"]
          {{- include "packhouse.environment" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 8400}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  {{- include "packhouse.metadata" (list $ "api") | nindent 2 }}
spec:
  selector:
    {{- include "packhouse.selector" (list $ "api") | nindent 4 }}
  ports:
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "packhouse.metadata" (list $ "api") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "packhouse.selector" (list $ "api") | nindent 6 }}

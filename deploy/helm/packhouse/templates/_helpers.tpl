{{/* Short enough for a CronJob's name once a component is added. */}}
{{- define "packhouse.name" -}}
{{- $name := contains "packhouse" .Release.Name | ternary .Release.Name (printf "%s-packhouse" .Release.Name) -}}
{{- $name | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "packhouse.selector" -}}
app.kubernetes.io/name: packhouse
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "packhouse.metadata" -}}
name: {{ include "packhouse.name" (first .) }}-{{ last . }}
labels:
  {{- include "packhouse.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ IMAGE). The pod's one container comes last, so that callers can add to it. */}}
{{- define "packhouse.pod" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $own := index $values (last .) -}}
automountServiceAccountToken: false
{{- /* Kubernetes would otherwise set PACKHOUSE_* variables of its own. */}}
enableServiceLinks: false
{{- if and $values.serviceAccountName (ne (last .) "runner") }}
serviceAccountName: {{ $values.serviceAccountName | quote }}
{{- end }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: data, emptyDir: {}}
  - {name: cache, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
containers:
  - name: packhouse
    {{- $registry := required "set image.registry to where you pushed the images" $values.image.registry }}
    image: "{{ $registry }}/packhouse-{{ last . }}:{{ include "packhouse.text" ($values.image.tag | default $root.Chart.AppVersion) }}"
    resources: {{ toJson $own.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: data, mountPath: /var/lib/packhouse}
      - {name: cache, mountPath: /var/cache/packhouse}
      - {name: tmp, mountPath: /tmp}
{{- end }}

{{/* Helm reads numbers as floats, and would print a million as 1e+06. */}}
{{- define "packhouse.text" -}}
{{- kindIs "string" . | ternary . (toJson .) -}}
{{- end }}

{{- define "packhouse.environment" -}}
{{- $worker := .Values.worker -}}
{{- $limits := dict "PACKHOUSE_DRAIN_SECONDS" $worker.drainSeconds "PACKHOUSE_JOB_MEMORY" $worker.jobMemory "PACKHOUSE_JOB_DISK" $worker.jobDisk -}}
{{- range $name, $_ := $limits }}
{{- if hasKey $.Values.settings $name }}{{ fail (printf "set %s under worker, not under settings" $name) }}{{ end }}
{{- end -}}
envFrom:
  - secretRef:
      name: {{ required "set existingSecret to the Secret that holds the database's and Redis's URLs" .Values.existingSecret | quote }}
env:
  {{- range $name, $value := merge $limits .Values.settings }}
  {{- /* Kubernetes expands $(NAME), and reads $$ as $. */}}
  - {name: {{ quote $name }}, value: {{ include "packhouse.text" $value | replace "$" "$$" | quote }}}
  {{- end }}
{{- end }}

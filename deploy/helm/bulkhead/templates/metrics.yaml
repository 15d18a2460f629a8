{{- if not .Values.metrics.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-metrics") }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bulkhead.metadata" (list . "metrics") | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $kept | quote }}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
{{- $metadata := include "bulkhead.metadata" (list . "front") | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- dict "labels" (.Values.metrics.serviceMonitor.labels | default dict) | mergeOverwrite $metadata | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "bulkhead.selector" (list . "front") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      authorization:
        credentials:
          name: {{ include "bulkhead.metricsSecret" . }}
          key: token
{{- end }}

{{- if .Values.podDisruptionBudget.enabled }}
{{- range $role := list "front" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "bulkhead.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "bulkhead.selector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}

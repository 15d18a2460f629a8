{{- range $role := list "front" "worker" }}
{{- $account := (get $.Values $role).serviceAccount }}
{{- if not $account.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "bulkhead.metadata" (list $ $role) | nindent 2 }}
  {{- with $account.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- end }}

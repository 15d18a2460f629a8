{{- if .Values.networkPolicy.enabled }}
{{- range $role, $port := dict "front" 7444 "worker" 7443 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "bulkhead.metadata" (list $ $role) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "bulkhead.selector" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ $port }}
      from:
        - podSelector:
            matchLabels:
              {{- include "bulkhead.selector" (list $ "front") | nindent 14 }}
    {{- if eq $role "front" }}
    - ports:
        - port: 8080
      {{- with $.Values.networkPolicy.httpFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}

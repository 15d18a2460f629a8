{{- if .Values.httpRoute.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "bulkhead.metadata" (list . "front") | nindent 2 }}
  {{- with .Values.httpRoute.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs:
    {{- toYaml .Values.httpRoute.parentRefs | nindent 4 }}
  hostnames: {{ list .Values.domain (print "*." .Values.domain) | toJson }}
  rules:
    - backendRefs:
        - name: {{ .Release.Name }}-front
          port: {{ int .Values.service.port }}
      {{- /* Zero means no limit, which event streams need. */}}
      timeouts:
        request: 0s
{{- end }}

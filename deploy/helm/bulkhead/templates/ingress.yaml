{{- if .Values.ingress.enabled }}
{{- $hosts := list .Values.domain (print "*." .Values.domain) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "bulkhead.metadata" (list . "front") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - secretName: {{ quote . }}
      hosts: {{ toJson $hosts }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $.Release.Name }}-front
                port: {name: http}
    {{- end }}
{{- end }}

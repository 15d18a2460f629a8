apiVersion: v1
kind: Service
metadata:
  {{- include "bulkhead.metadata" (list . "front") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "bulkhead.selector" (list . "front") | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.service.port }}
      targetPort: http
      {{- with .Values.service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "bulkhead.metadata" (list . "worker") | nindent 2 }}
spec:
  clusterIP: None
  {{- /* Fronts must still reach a worker that is stopping, while it puts its sandboxes to sleep. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "bulkhead.selector" (list . "worker") | nindent 4 }}
  ports:
    - {name: node, port: 7443, targetPort: node}

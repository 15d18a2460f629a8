{{- $scaling := .Values.worker.autoscaling }}
{{- if $scaling.enabled }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "worker.autoscaling.minReplicas is more than maxReplicas" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "bulkhead.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ .Release.Name }}-worker
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  metrics:
    {{- /* Kubernetes adds up the tenants' series, and divides the sum by the number of workers. */}}
    - type: External
      external:
        metric:
          name: bulkhead_sandbox_memory_bytes
        target:
          type: AverageValue
          averageValue: {{ div (mul .Values.worker.sandboxMemoryMB $scaling.targetMemoryPercent) 100 }}Mi
  behavior:
    scaleDown:
      stabilizationWindowSeconds: {{ int $scaling.scaleDownSeconds }}
      policies:
        - {type: Pods, value: 1, periodSeconds: {{ int $scaling.scaleDownSeconds }}}
{{- end }}

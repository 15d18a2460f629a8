{{- $role := list . "migrate" }}
{{- $front := .Values.front }}
{{- /* At an install this runs before the chart's other objects exist, so it may use none of them. */}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "bulkhead.metadata" $role | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    {{- /* A Job that failed stays, for its log. */}}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "bulkhead.selector" $role | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- with $front.serviceAccount.name }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- include "bulkhead.pod" (list . $front) | nindent 6 }}
      {{- include "bulkhead.restrictedPod" . | nindent 6 }}
      containers:
        - name: migrate
          args: [bulkhead, admin, migrate]
          {{- include "bulkhead.container" (list . $front) | nindent 10 }}
          {{- include "bulkhead.restrictedContainer" . | nindent 10 }}
          env:
            {{- include "bulkhead.storeEnv" . | nindent 12 }}
            {{- include "bulkhead.databaseEnv" . | nindent 12 }}
            {{- with $front.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- toYaml $front.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/bulkhead}
            - {name: tmp, mountPath: /tmp}
            {{- with $front.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with $front.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

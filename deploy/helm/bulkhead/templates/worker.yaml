{{- if gt (len .Release.Name) 45 }}
{{- fail "the release's name may have 45 characters at most, since the workers' labels are made from it" }}
{{- end }}
{{- $role := list . "worker" }}
{{- $worker := .Values.worker }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "bulkhead.metadata" $role | nindent 2 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  serviceName: {{ .Release.Name }}-worker
  podManagementPolicy: Parallel
  {{- /* Fronts find workers by DNS, whose answers may be 30 seconds old. A rollout waits until they know the new one. */}}
  minReadySeconds: 35
  selector:
    matchLabels:
      {{- include "bulkhead.selector" $role | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "bulkhead.selector" $role | nindent 8 }}
      {{- with $worker.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $worker.serviceAccount.name | default (print .Release.Name "-worker") | quote }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds $worker.sleepSeconds 15 }}
      {{- include "bulkhead.pod" (list . $worker) | nindent 6 }}
      {{- include "bulkhead.spread" $role | nindent 6 }}
      containers:
        - name: worker
          args: [bulkhead, worker]
          {{- include "bulkhead.container" (list . $worker) | nindent 10 }}
          {{- /* It makes namespaces, mounts and cgroups. This also gives it the node's /dev/kvm, if there is one. */}}
          securityContext:
            privileged: true
            runAsUser: 0
          env:
            {{- include "bulkhead.storeEnv" . | nindent 12 }}
            {{- include "bulkhead.memberEnv" . | nindent 12 }}
            - name: BULKHEAD_LISTEN
              value: $(POD_IP):7443
            - name: BULKHEAD_DRIVER
              value: {{ $worker.driver }}
            - name: BULKHEAD_SANDBOX_MEMORY_MB
              value: {{ int $worker.sandboxMemoryMB | quote }}
            - name: BULKHEAD_SLEEP_TIMEOUT
              value: {{ int $worker.sleepSeconds }}s
            {{- with $worker.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: node, containerPort: 7443}
          {{- /* The first worker builds the base image before it listens, and gets 15 minutes for that. */}}
          startupProbe:
            tcpSocket: {port: node}
            periodSeconds: 3
            failureThreshold: 300
          livenessProbe:
            tcpSocket: {port: node}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            tcpSocket: {port: node}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- $memory := dict "requests" (dict "memory" (printf "%dMi" (add $worker.sandboxMemoryMB $worker.headroomMB))) }}
          resources:
            {{- mergeOverwrite $memory ($worker.resources | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/bulkhead}
            - {name: cluster-tls, mountPath: /etc/bulkhead/cluster, readOnly: true}
            {{- with $worker.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cluster-tls
          secret:
            secretName: {{ .Values.clusterTLS.workerSecret | default (print .Release.Name "-worker-tls") | quote }}
            defaultMode: 0400
        {{- with $worker.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $worker.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $worker.persistence.size }}

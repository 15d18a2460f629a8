{{- $role := list . "front" }}
{{- $front := .Values.front }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "bulkhead.metadata" $role | nindent 2 }}
spec:
  replicas: {{ int $front.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "bulkhead.selector" $role | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "bulkhead.selector" $role | nindent 8 }}
      {{- with $front.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $front.serviceAccount.name | default (print .Release.Name "-front") | quote }}
      {{- /* The hook takes 5 seconds, a front needs 15 after its drain, and 5 are spare. */}}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 25 }}
      {{- include "bulkhead.pod" (list . $front) | nindent 6 }}
      {{- include "bulkhead.spread" $role | nindent 6 }}
      {{- include "bulkhead.restrictedPod" . | nindent 6 }}
      containers:
        - name: front
          args: [bulkhead, front]
          {{- include "bulkhead.container" (list . $front) | nindent 10 }}
          {{- include "bulkhead.restrictedContainer" . | nindent 10 }}
          env:
            {{- include "bulkhead.storeEnv" . | nindent 12 }}
            {{- include "bulkhead.databaseEnv" . | nindent 12 }}
            {{- include "bulkhead.memberEnv" . | nindent 12 }}
            - name: BULKHEAD_LISTEN
              value: 0.0.0.0:8080
            - name: BULKHEAD_PEER_LISTEN
              value: $(POD_IP):7444
            {{- /* The pod's search list adds the cluster's own domain, whatever that is. */}}
            - name: BULKHEAD_WORKERS
              value: {{ .Release.Name }}-worker.{{ .Release.Namespace }}.svc:7443
            - name: BULKHEAD_DOMAIN
              value: {{ quote .Values.domain }}
            - name: BULKHEAD_HTTPS
              value: {{ quote .Values.https }}
            {{- with .Values.trustedProxies }}
            - name: BULKHEAD_TRUSTED_PROXY
              value: {{ join "," . | quote }}
            {{- end }}
            - name: BULKHEAD_METRICS_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "bulkhead.metricsSecret" . }}
                  key: token
            {{- with $front.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: peer, containerPort: 7444}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- /* New connections still arrive until every node has heard that the pod is leaving. */}}
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            {{- toYaml $front.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/bulkhead}
            - {name: tmp, mountPath: /tmp}
            - {name: cluster-tls, mountPath: /etc/bulkhead/cluster, readOnly: true}
            {{- with $front.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: cluster-tls
          secret:
            secretName: {{ .Values.clusterTLS.frontSecret | default (print .Release.Name "-front-tls") | quote }}
            defaultMode: 0440
        {{- with $front.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

{{/* The labels that select one role's pods. It takes (list $ ROLE). */}}
{{- define "bulkhead.selector" -}}
app.kubernetes.io/name: bulkhead
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* An object's name, namespace and labels. It takes (list $ ROLE), or (list $ ROLE SUFFIX). */}}
{{- define "bulkhead.metadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ rest . | join "-" }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "bulkhead.selector" (slice . 0 2) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "bulkhead.metricsSecret" -}}
{{ .Values.metrics.existingSecret | default (print .Release.Name "-metrics") | quote }}
{{- end }}

{{/* What every pod's spec has. It takes (list $ VALUES), with the values of a role. */}}
{{- define "bulkhead.pod" -}}
automountServiceAccountToken: false
{{- /* A Service named bulkhead-front would add variables that look like Bulkhead's own. */}}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Spreads a role's pods over nodes, where there are enough. It takes (list $ ROLE). */}}
{{- define "bulkhead.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "bulkhead.selector" . | nindent 8 }}
    {{- if eq (last .) "front" }}
    {{- /* The pods that a rollout is about to remove don't count. */}}
    matchLabelKeys: [pod-template-hash]
    {{- end }}
{{- end }}

{{/* What every container has. It takes (list $ VALUES), with the values of a role. */}}
{{- define "bulkhead.container" -}}
{{- $image := (first .).Values.image -}}
image: {{ print $image.repository ":" $image.tag | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- with (last .).extraEnvFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* With the next, this meets the restricted pod security standard. The user is the image's "bulkhead". */}}
{{- define "bulkhead.restrictedPod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "bulkhead.restrictedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A variable from the operator's Secret. It takes (list $ VARIABLE KEY). */}}
{{- define "bulkhead.secretEnv" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef:
      name: {{ (first .).Values.existingSecret | quote }}
      key: {{ last . }}
      {{- if hasPrefix "AWS_" (last .) }}
      optional: true
      {{- end }}
{{- end }}

{{/* The variables of every pod. */}}
{{- define "bulkhead.storeEnv" -}}
- name: BULKHEAD_DATA_DIR
  value: /var/lib/bulkhead
- name: BULKHEAD_STORE
  value: {{ quote .Values.store.url }}
- name: AWS_REGION
  value: {{ quote .Values.store.region }}
{{- with .Values.store.endpoint }}
- name: AWS_ENDPOINT_URL
  value: {{ quote . }}
{{- end }}
{{ include "bulkhead.secretEnv" (list . "BULKHEAD_STORE_KEY" "store-key") }}
{{ include "bulkhead.secretEnv" (list . "AWS_ACCESS_KEY_ID" "AWS_ACCESS_KEY_ID") }}
{{ include "bulkhead.secretEnv" (list . "AWS_SECRET_ACCESS_KEY" "AWS_SECRET_ACCESS_KEY") }}
{{- end }}

{{/* The variables that workers must never get. */}}
{{- define "bulkhead.databaseEnv" -}}
{{ include "bulkhead.secretEnv" (list . "BULKHEAD_DATABASE_URL" "database-url") }}
{{ include "bulkhead.secretEnv" (list . "BULKHEAD_CLUSTER_KEY" "cluster-key") }}
{{- end }}

{{/* The variables of fronts and workers. Those that use $(POD_IP) must come after these. */}}
{{- define "bulkhead.memberEnv" -}}
- name: POD_IP
  valueFrom:
    fieldRef:
      fieldPath: status.podIP
- name: BULKHEAD_CLUSTER_CERT
  value: /etc/bulkhead/cluster
- name: BULKHEAD_DRAIN_TIMEOUT
  value: {{ int .Values.drainSeconds }}s
{{- end }}

{{- if not .Values.clusterTLS.frontSecret }}
{{- $roles := list "front" "worker" }}
{{- $data := dict }}
{{- range $role := $roles }}
{{- $_ := set $data $role (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $.Release.Name $role)).data }}
{{- end }}
{{- /* The CA's key is gone, so if either certificate is missing, both are made again. */}}
{{- if not (and $data.front $data.worker) }}
{{- $ca := genCA "Bulkhead cluster CA" 3650 }}
{{- range $role := $roles }}
{{- $name := print $role ".bulkhead" }}
{{- $cert := genSignedCert $name nil (list $name) 3650 $ca }}
{{- $_ := set $data $role (dict "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) "ca.crt" (b64enc $ca.Cert)) }}
{{- end }}
{{- end }}
{{- range $role := $roles }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bulkhead.metadata" (list $ $role "tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- get $data $role | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- if eq (toString .Values.enabled) "false" }}
{{- fail (printf "enabled: false only works through a parent chart: give its dependency `condition: %s.enabled`" .Chart.Name) }}
{{- end }}
{{- $name := printf "%s-agent" (include "dra-driver.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- if include "dra-driver.hasAdmissionPolicies" . }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
  {{- end }}
  {{- range include "dra-driver.kinds" . | fromJson }}
  {{- range .rules }}
  {{- if or (not (has "resource.k8s.io" .apiGroups)) (include "dra-driver.hasAdmissionPolicies" $) }}
  {{- list . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}

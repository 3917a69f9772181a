{{- if eq (toString .Values.enabled) "false" }}
{{- fail (printf "enabled: false only works through a parent chart: give its dependency `condition: %s.enabled`" .Chart.Name) }}
{{- end }}
{{- $name := printf "dra-driver-%s" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get{{ if .Values.patchNodes }}, patch{{ end }}]
  {{- if include "clear-node.isOpenShift" . }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ $name }}]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}

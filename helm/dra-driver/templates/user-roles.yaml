{{- /* Added to the built-in roles: edit includes view, and admin includes edit. Status is the controller's alone. */}}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "dra-driver.name" $ }}-{{ $role }}-domains
  labels:
    {{- include "dra-driver.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [dra.hypervisor]
    resources: [domains]
    verbs: {{ toJson $verbs }}
{{- end }}

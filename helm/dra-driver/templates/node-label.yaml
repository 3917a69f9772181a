{{- /* RBAC can grant only the whole of every Node. The policy cuts that down to a label on one. */}}
{{- $labels := list }}
{{- range include "dra-driver.kinds" . | fromJson }}
  {{- $labels = append $labels .nodeLabel | compact }}
{{- end }}
{{- if and $labels (include "dra-driver.hasAdmissionPolicies" .) }}
{{- $account := printf "%s-agent" (include "dra-driver.name" .) }}
{{- $name := printf "%s-node-label" $account }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.admissionPolicy.enabled }}
---
{{ include "dra-driver.agentPolicy" (dict "root" . "name" "node-label" "group" "" "resource" "nodes" "operations" (list "UPDATE")) }}
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
  validations:
    - expression: >-
        request.name == request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
      reason: Forbidden
      message: an agent may label only its own node
    - expression: >-
        [variables.new, variables.old].all(side, side.metadata.?labels.orValue({}).all(key,
        key in {{ toJson $labels }}
        || variables.new.metadata.?labels[?key] == variables.old.metadata.?labels[?key]))
        && variables.new.?spec == variables.old.?spec
        {{- range list "annotations" "finalizers" "ownerReferences" "generateName" }}
        && variables.new.metadata.?{{ . }} == variables.old.metadata.?{{ . }}
        {{- end }}
      reason: Forbidden
      message: an agent may change nothing on its node but the label {{ join " or " $labels }}
{{- end }}
{{- end }}

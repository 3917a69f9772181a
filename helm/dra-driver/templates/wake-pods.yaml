{{- /* RBAC can grant only the status of every pod. The policy cuts that down to an annotation on one node's. */}}
{{- $wanted := false }}
{{- range include "dra-driver.pools" . | fromJsonArray }}
  {{- $wanted = or $wanted (not (dig "config" "wakePods" false . | include "dra-driver.isFalse")) }}
{{- end }}
{{- if and $wanted (include "dra-driver.hasAdmissionPolicies" .) }}
{{- $account := printf "%s-agent" (include "dra-driver.name" .) }}
{{- $name := printf "%s-wake-pods" $account }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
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
{{ include "dra-driver.agentPolicy" (dict "root" . "name" "wake-pods" "group" "" "resource" "pods/status" "operations" (list "UPDATE")) }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
  validations:
    - expression: variables.node != "" && variables.old.spec.?nodeName.orValue("") == variables.node
      reason: Forbidden
      message: an agent may wake only the pods of its own node
    # Through `status` the API server itself keeps the spec.
    - expression: >-
        [variables.new, variables.old].all(side, side.metadata.?annotations.orValue({}).all(key,
        key == "dra.hypervisor/woken-at"
        || variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key]))
        && variables.new.?status == variables.old.?status
        {{- range list "labels" "finalizers" "ownerReferences" "generateName" }}
        && variables.new.metadata.?{{ . }} == variables.old.metadata.?{{ . }}
        {{- end }}
      reason: Forbidden
      message: an agent may change nothing on a pod but the annotation dra.hypervisor/woken-at
{{- end }}
{{- end }}

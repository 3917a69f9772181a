{{/* The security context of a container that needs only the API. */}}
{{- define "dra-driver.restricted" -}}
runAsNonRoot: true
{{- /* OpenShift's restricted-v2 refuses a fixed user and picks one itself, except in these namespaces. */}}
{{- if or (not (include "dra-driver.isOpenShift" .)) (has .Release.Namespace (list "default" "kube-system" "kube-public")) }}
runAsUser: 65534
runAsGroup: 65534
{{- end }}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
An admission policy on the agent's requests that match .rule, with its binding. The caller goes on
from its matchConditions. The API server's defaults are spelt out, because they land in fields that
are compared as a whole, where `kubectl apply` and Argo CD would take them for drift.
*/}}
{{- define "dra-driver.agentPolicy" -}}
{{- $account := printf "%s-agent" (include "dra-driver.name" .root) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $account }}-{{ .name }}
  labels: {{- include "dra-driver.labels" .root | nindent 4 }}
spec:
  policyName: {{ $account }}-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $account }}-{{ .name }}
  labels: {{- include "dra-driver.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [{{ quote .group }}]
        apiVersions: ["*"]
        resources: [{{ .resource }}]
        operations: {{ toJson .operations }}
        scope: "*"
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:{{ $account }}"
{{- end }}

{{- /*
A SecurityContextConstraints for each component that runs on the nodes, with what its rendered pods ask for.
It forces nothing on a pod, such as a read-only root. OpenShift may pick it for any pod whose account
is a cluster admin, and would then change that pod.
*/}}
{{- if include "dra-driver.isOpenShift" . }}
{{- range $component := list "agent" "tap-helper" "nvidia-mps" }}
{{- $name := printf "%s-%s" (include "dra-driver.name" $) $component }}
{{- $privileged := false }}
{{- $hostPID := false }}
{{- $capabilities := list }}
{{- $volumes := list }}
{{- range include (printf "%s/%s.yaml" $.Template.BasePath $component) $ | splitList "\n---\n" }}
  {{- with (fromYaml .).spec }}
    {{- $pod := .template.spec }}
    {{- $hostPID = or $hostPID $pod.hostPID false }}
    {{- range $pod.containers }}
      {{- $privileged = or $privileged .securityContext.privileged false }}
      {{- $capabilities = concat $capabilities (dig "capabilities" "add" list .securityContext) }}
    {{- end }}
    {{- range $pod.volumes }}
      {{- $volumes = concat $volumes (omit . "name" | keys) }}
    {{- end }}
    {{- if dig "automountServiceAccountToken" true $pod }}
      {{- $volumes = append $volumes "projected" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $volumes }}
{{- $everywhere := dict "name" $name "labels" (include "dra-driver.labels" $ | fromYaml) }}
{{- $here := merge (dict "namespace" $.Release.Namespace) $everywhere }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata: {{- toYaml $everywhere | nindent 2 }}
priority: 0
allowPrivilegedContainer: {{ $privileged }}
allowedCapabilities: {{ uniq $capabilities | sortAlpha | toJson }}
volumes: {{ uniq $volumes | sortAlpha | toJson }}
allowHostDirVolumePlugin: true
allowHostPID: {{ $hostPID }}
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
defaultAddCapabilities: []
requiredDropCapabilities: []
readOnlyRootFilesystem: false
seccompProfiles: ["*"]
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- if ne $component "agent" }}
---
# It has no other right. With `default` in its place, any pod of the namespace would have this one.
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $here | nindent 2 }}
{{- end }}
{{- $_ := set $here "name" (print $name "-scc") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $here | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ $name }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $here | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $here.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}

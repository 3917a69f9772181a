{{- /*
`helm test`. Only the pod is a hook: Helm would show every hook as a test, and ask for its log.
What is rendered offline goes to `kubectl apply`, which would start the pod before any agent is ready.
*/ -}}
{{- if include "dra-driver.seesCluster" . }}
{{- $name := printf "%s-doctor" (include "dra-driver.name" .) }}
{{- $labels := include "dra-driver.labels" . | fromYaml | merge (dict "app.kubernetes.io/component" "doctor") }}
{{- $everywhere := dict "name" $name "labels" $labels }}
{{- $here := merge (dict "namespace" .Release.Namespace) $everywhere }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $here | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $everywhere | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status{{ if (include "dra-driver.kinds" . | fromJson).tap }}, cilium-config{{ end }}]
    verbs: [list]
  # A review is a question, and is not stored.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $here | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dra-driver-cluster-addresses]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [list]
{{- range $kind, $metadata := dict "ClusterRole" $everywhere "Role" $here }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- if include "dra-driver.isOpenShift" . }}
    # An admin creates this pod, and may use constraints that would leave it the image's user, root.
    openshift.io/required-scc: restricted-v2
    {{- end }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}
  enableServiceLinks: false
  {{- include "dra-driver.poolPlacement" (dict "pool" (pick .Values.controller "nodeSelector" "tolerations") "image" .Values.image) | trim | nindent 2 }}
  containers:
    - name: doctor
      image: {{ include "dra-driver.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args: [doctor, --cluster, {{ printf "--namespace=%s" .Release.Namespace | quote }}]
      {{- with .Values.controller.resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext: {{- include "dra-driver.restricted" $ | nindent 8 }}
{{- end }}

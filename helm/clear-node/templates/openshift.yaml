{{- define "clear-node.isOpenShift" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- if or ($served.Has "security.openshift.io/v1") ($served.Has "security.openshift.io/v1/SecurityContextConstraints") }}true{{ end -}}
{{- end }}
{{- if include "clear-node.isOpenShift" . }}
# It forces nothing on a pod, since OpenShift may pick it for any pod whose account is a cluster admin.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: dra-driver-{{ .Release.Name }}
priority: 0
allowPrivilegedContainer: false
allowedCapabilities: []
volumes: [hostPath, projected]
allowHostDirVolumePlugin: true
allowHostPID: false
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
{{- end }}

# GKE admits these priority classes only in a namespace that has a quota for them. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "dra-driver.name" . }}-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dra-driver.labels" . | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

{{- $name := include "dra-driver.name" . }}
{{- $labels := include "dra-driver.labels" . | fromYaml }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict $labels ($monitoring.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "dra-driver.selector" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [agent, controller]}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ $monitoring.podMonitor.interval | quote }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: dra-driver}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict $labels ($monitoring.alerts.labels | default dict) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict $labels ($monitoring.dashboard.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  dra-driver.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

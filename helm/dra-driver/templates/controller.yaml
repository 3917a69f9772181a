{{- if include "dra-driver.hasController" . }}
{{- $name := printf "%s-controller" (include "dra-driver.name" .) }}
{{- $selector := include "dra-driver.selector" . | fromYaml | merge (dict "app.kubernetes.io/component" "controller") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dra-driver.labels" . | fromYaml | merge (deepCopy $selector) | toYaml | nindent 4 }}
{{- with .Values.controller }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) (.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with .priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
      containers:
        - name: controller
          image: {{ include "dra-driver.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - controller
            - --http-address=:8080
            - --log-format={{ .logFormat }}
            - --log-level={{ .logLevel }}
          ports:
            - {name: http, containerPort: 8080}
          {{- include "dra-driver.probes" $ | nindent 10 }}
          {{- with .resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "dra-driver.restricted" $ | nindent 12 }}
{{- end }}
{{- end }}

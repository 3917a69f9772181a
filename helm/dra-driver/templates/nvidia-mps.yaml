{{- range include "dra-driver.pools" . | fromJsonArray }}
{{- $root := dig "config" "kinds" "nvidiaGpu" "mpsRoot" (dig "env" "MPS_ROOT" "" .) . }}
{{- if and .kinds.nvidiaGpu $root }}
{{- $root = clean $root }}
{{- $state := printf "%s/plugins/dra.hypervisor" (clean .kubeletDir) }}
{{- $selector := include "dra-driver.selector" $ | fromYaml | merge (dict "app.kubernetes.io/component" "nvidia-mps" "dra.hypervisor/pool" .name) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "dra-driver.name" $ }}-{{ .name }}.nvidia-mps
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "dra-driver.labels" $ | fromYaml | merge (deepCopy $selector) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  # Every MPS client ends with the daemon, so an admin chooses when each node's is replaced.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{- toYaml $selector | nindent 8 }}
    spec:
      {{- if include "dra-driver.isOpenShift" $ }}
      serviceAccountName: {{ include "dra-driver.name" $ }}-nvidia-mps
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The MPS server knows its clients by their process ids.
      hostPID: true
      {{- include "dra-driver.poolPlacement" (dict "pool" . "image" $.Values.image) | trim | nindent 6 }}
      containers:
        - name: mps
          image: {{ include "dra-driver.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - nvidia-mps
            - --host-root=/host
            - {{ printf "--kubelet-dir=%s" (clean .kubeletDir) | quote }}
            - --log-format={{ .logFormat }}
            - --log-level={{ .logLevel }}
          # No limit: the MPS server's memory grows with its clients.
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            privileged: true
          volumeMounts:
            - {name: state, mountPath: {{ quote $state }}, readOnly: true}
            - {name: host-root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: mps, mountPath: {{ print "/host" $root | quote }}}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: state
          hostPath: {path: {{ quote $state }}, type: DirectoryOrCreate}
        - name: host-root
          hostPath: {path: /, type: Directory}
        - name: mps
          hostPath: {path: {{ quote $root }}, type: DirectoryOrCreate}
        - name: shm
          hostPath: {path: {{ print $root "/shm" | quote }}, type: DirectoryOrCreate}
{{- end }}
{{- end }}

{{- range include "dra-driver.pools" . | fromJsonArray }}
{{- if .kinds.tap }}
{{- $state := printf "%s/plugins/dra.hypervisor" (clean .kubeletDir) }}
{{- $hookDir := .config.kinds.tap.hookDir }}
{{- $netnsDir := .config.kinds.tap.netnsDir | default "/var/run/netns" | clean }}
{{- $selector := include "dra-driver.selector" $ | fromYaml | merge (dict "app.kubernetes.io/component" "tap-helper" "dra.hypervisor/pool" .name) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "dra-driver.name" $ }}-{{ .name }}.tap-helper
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "dra-driver.labels" $ | fromYaml | merge (deepCopy $selector) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  # The new helper waits beside the old one, and takes over as soon as that has gone.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 3
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) (.podLabels | default dict) | toYaml | nindent 8 }}
    spec:
      {{- if include "dra-driver.isOpenShift" $ }}
      serviceAccountName: {{ include "dra-driver.name" $ }}-tap-helper
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "dra-driver.poolPlacement" (dict "pool" . "image" $.Values.image) | trim | nindent 6 }}
      containers:
        - name: tap-helper
          image: {{ include "dra-driver.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - tap-helper
            - --host-root=/host
            - {{ printf "--kubelet-dir=%s" (clean .kubeletDir) | quote }}
            - {{ printf "--netns-dir=%s" $netnsDir | quote }}
            {{- with $hookDir }}
            - {{ printf "--hook-dir=%s" (clean .) | quote }}
            {{- end }}
            - --log-format={{ .logFormat }}
            - --log-level={{ .logLevel }}
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 512Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            # SYS_ADMIN lets it enter a pod's network namespace, and NET_ADMIN lets it change that.
            # NET_BIND_SERVICE is for DHCP. With the rest it confines, and ends, the child that answers guests.
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_ADMIN, NET_BIND_SERVICE, SYS_CHROOT, SETUID, SETGID, SETPCAP, KILL]
            seccompProfile: {type: RuntimeDefault}
            {{- with .seLinuxOptions }}
            seLinuxOptions: {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: {{ quote $state }}}
            - {name: registration, mountPath: /host/plugins_registry, readOnly: true}
            # A container's own /proc/sys is read-only. This shows whichever namespace the helper is in.
            - {name: sysctls, mountPath: /host/proc/sys/net}
            # Without the propagation, this mount would keep the namespaces of ended pods alive.
            - {name: netns, mountPath: {{ print "/host" $netnsDir | quote }}, readOnly: true, mountPropagation: HostToContainer}
            {{- with $hookDir }}
            - {name: hook, mountPath: {{ print "/host" (clean .) | quote }}}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ quote $state }}, type: DirectoryOrCreate}
        # Nothing reads this. Only the kubelet makes it, so with a wrong kubeletDir the new helper
        # can't start, and the old one goes on serving.
        - name: registration
          hostPath: {path: {{ printf "%s/plugins_registry" (clean .kubeletDir) | quote }}, type: Directory}
        - name: sysctls
          hostPath: {path: /proc/sys/net, type: Directory}
        - name: netns
          hostPath: {path: {{ quote $netnsDir }}, type: DirectoryOrCreate}
        {{- with $hookDir }}
        - name: hook
          hostPath: {path: {{ clean . | quote }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
{{- end }}

{{- $name := printf "dra-driver-%s" .Release.Name }}
{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    {{- with .Values }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      imagePullSecrets: {{ toJson .imagePullSecrets }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: [{operator: Exists}]
      # A pod is ready once its node is clear. After a refusal the kubelet tries again.
      initContainers:
        - name: clear
          image: {{ quote .image }}
          imagePullPolicy: IfNotPresent
          args:
            - clear-node
            - --kubelet-dir=/kubelet
            - --device-plugin-dir=/device-plugins
            - --cdi-dir=/cdi
            {{- if .dryRun }}
            - --dry-run
            {{- end }}
            {{- if .force }}
            - --force
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: &confined
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {{ .seLinuxOptions | default (empty (include "clear-node.isOpenShift" $) | ternary dict (dict "type" "spc_t")) | toJson }}
          volumeMounts:
            - {name: plugins, mountPath: /kubelet/plugins}
            - {name: registration, mountPath: /kubelet/plugins_registry}
            - {name: pod-resources, mountPath: /kubelet/pod-resources, readOnly: true}
            - {name: device-plugins, mountPath: /device-plugins}
            - {name: cdi, mountPath: /cdi}
            {{- with .tapHookDir }}
            - {name: tap-hook, mountPath: {{ quote . }}}
            {{- end }}
      containers:
        - name: done
          image: {{ quote .image }}
          imagePullPolicy: IfNotPresent
          command: [sleep, infinity]
          securityContext: *confined
      volumes:
        {{- range $volume, $directory := dict "plugins" "plugins" "registration" "plugins_registry" "pod-resources" "pod-resources" }}
        - name: {{ $volume }}
          hostPath: {path: {{ printf "%s/%s" (clean $.Values.kubeletDir) $directory | quote }}, type: Directory}
        {{- end }}
        - name: device-plugins
          hostPath: {path: {{ quote .devicePluginDir }}, type: Directory}
        - name: cdi
          hostPath: {path: {{ quote .cdiDir }}, type: DirectoryOrCreate}
        {{- with .tapHookDir }}
        - name: tap-hook
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
    {{- end }}

{{- range include "dra-driver.pools" . | fromJsonArray }}
{{- $moved := .hostPaths | default dict }}
{{- $kubeletDir := clean .kubeletDir }}
{{- $hostPaths := dict }}
{{- $kubeletPaths := dict }}
{{- $privileged := .privileged }}
{{- range .kinds }}
  {{- $hostPaths = merge $hostPaths (.hostPaths | default dict) }}
  {{- $kubeletPaths = merge $kubeletPaths (.kubeletPaths | default dict) }}
  {{- $privileged = or $privileged .privileged }}
{{- end }}
{{- $selector := include "dra-driver.selector" $ | fromYaml | merge (dict "app.kubernetes.io/component" "agent" "dra.hypervisor/pool" .name) }}
{{- $config := merge (dict "apiVersion" "dra.hypervisor/v1alpha1" "kind" "DriverConfig") (.config | default dict) }}
{{- $flags := dict "config" "/etc/dra-driver/config.yaml" "host-root" "/host" "cdi-dir" "/var/run/cdi" }}
{{- $flags = merge $flags (dict "kubelet-dir" $kubeletDir "device-plugin-dir" (clean .devicePluginDir) "http-address" (printf ":%v" .httpPort)) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "dra-driver.name" $ }}-{{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "dra-driver.labels" $ | fromYaml | merge (deepCopy $selector) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    {{- /* A 1.32 kubelet knows a DRA plugin by name alone, and drops the new agent when the old one leaves. */}}
    {{- $overlap := toString .overlap }}
    {{- if or (eq $overlap "true") (and (eq $overlap "auto") (semverCompare ">=1.33.0-0" $.Capabilities.KubeVersion.Version)) }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) (.podLabels | default dict) | toYaml | nindent 8 }}
      {{- /*
      The config is part of the pod. A ConfigMap would change on every node at once, and an agent
      that restarted ahead of the roll-out would pick up a config that has not been tried yet.
      */}}
      annotations: {{- merge (dict "dra.hypervisor/config" (toYaml $config)) (.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "dra-driver.name" $ }}-agent
      enableServiceLinks: false
      {{- include "dra-driver.poolPlacement" (dict "pool" . "image" $.Values.image) | trim | nindent 6 }}
      containers:
        - name: agent
          image: {{ include "dra-driver.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - run
            {{- range $flag, $value := $flags }}
            - {{ printf "--%s=%s" $flag $value | quote }}
            {{- end }}
            - --log-format={{ .logFormat }}
            - --log-level={{ .logLevel }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: POD_UID
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.uid}}
            {{- /* The flags again, for the commands that `kubectl exec` runs in this pod. */}}
            {{- $env := dict }}
            {{- range $flag, $value := $flags }}
              {{- $_ := set $env (printf "DRA_%s" $flag | replace "-" "_" | upper) $value }}
            {{- end }}
            {{- range $name, $value := merge $env (.env | default dict) }}
            - name: {{ quote $name }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .httpPort }}}
          {{- include "dra-driver.probes" $ | nindent 10 }}
          {{- with .resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the kubelet's directories, so no capability is needed to write there.
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if $privileged }}
            privileged: true
            {{- else }}
            privileged: false
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
            {{- with .seLinuxOptions }}
            seLinuxOptions: {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/dra-driver, readOnly: true}
            - {name: state, mountPath: {{ printf "%s/plugins/dra.hypervisor" $kubeletDir | quote }}}
            - {name: registration, mountPath: {{ printf "%s/plugins_registry" $kubeletDir | quote }}}
            - {name: pod-resources, mountPath: {{ printf "%s/pod-resources" $kubeletDir | quote }}, readOnly: true}
            - {name: device-plugins, mountPath: {{ clean .devicePluginDir | quote }}}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: mount-table, mountPath: /run/host-mountinfo, readOnly: true}
            {{- range $name, $source := $hostPaths }}
            - name: host-{{ $name }}
              mountPath: {{ clean (print "/host" $source.path) }}
              {{- if not $source.writable }}
              readOnly: true
              {{- end }}
              {{- if eq $source.path "/" }}
              # A driver container mounts its root after the agent has started.
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
            {{- range $name, $path := $kubeletPaths }}
            - {name: {{ $name }}, mountPath: {{ printf "%s/%s" $kubeletDir $path | quote }}, readOnly: true}
            {{- end }}
            {{- range $path, $name := .configMaps }}
            - {name: map-{{ sha256sum $path | trunc 8 }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
            {{- range $path, $name := .secrets }}
            - {name: secret-{{ sha256sum $path | trunc 8 }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $path, $name := .secrets }}
        - name: secret-{{ sha256sum $path | trunc 8 }}
          secret: {secretName: {{ quote $name }}, defaultMode: 0400}
        {{- end }}
        {{- range $path, $name := .configMaps }}
        - name: map-{{ sha256sum $path | trunc 8 }}
          configMap: {name: {{ quote $name }}}
        {{- end }}
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['dra.hypervisor/config']"}
        - name: state
          hostPath: {path: {{ printf "%s/plugins/dra.hypervisor" $kubeletDir | quote }}, type: DirectoryOrCreate}
        # The kubelet makes the next three, so a wrong directory stops the pod with an event that names it.
        - name: registration
          hostPath: {path: {{ printf "%s/plugins_registry" $kubeletDir | quote }}, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" $kubeletDir | quote }}, type: Directory}
        - name: device-plugins
          hostPath: {path: {{ clean .devicePluginDir | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: {{ clean .cdiDir | quote }}, type: DirectoryOrCreate}
        # It tells whether the host can run the hooks in `state`: a pod's own mounts hide `noexec`.
        - name: mount-table
          hostPath: {path: /proc/1/mountinfo, type: File}
        {{- range $name, $source := $hostPaths }}
        - name: host-{{ $name }}
          hostPath: {{ dict "path" (get $moved $source.path | default $source.path) "type" $source.type | toJson }}
        {{- end }}
        {{- range $name, $path := $kubeletPaths }}
        - name: {{ $name }}
          hostPath: {path: {{ printf "%s/%s" $kubeletDir $path | quote }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}

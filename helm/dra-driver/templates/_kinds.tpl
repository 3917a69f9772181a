{{/* .needs, the row of files/kinds.yaml for kind .name, with what follows from its .settings. */}}
{{- define "dra-driver.needs" -}}
{{- $needs := merge (deepCopy .needs) (dict "deviceClasses" dict "classicNames" dict) -}}
{{- $settings := .settings | default dict -}}
{{- if eq .name "hostDevices" -}}
  {{- range $settings -}}
    {{- if dig "enabled" true . -}}
      {{- $_ := set $needs.deviceClasses (printf "%s.dra.hypervisor" .name) (dict "kind" .name) -}}
      {{- if .classicName -}}
        {{- $_ := set $needs.classicNames .classicName (dict "kind" .name) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- else if and (eq .name "vm") $settings.kubevirt -}}
  {{- $_ := merge $needs.classicNames $needs.kubevirtNames -}}
{{- else if and (eq .name "dpu") $settings.socket -}}
  {{- if not (hasPrefix (printf "%s/" $needs.hostPaths.dpu.path) $settings.socket) -}}
    {{- $_ := set $needs.hostPaths.dpu "path" (dir $settings.socket) -}}
  {{- end -}}
{{- end -}}
{{- toJson $needs -}}
{{- end }}

{{/* The DeviceClasses by name, as a JSON object: what each selects, and any classic name it takes. */}}
{{- define "dra-driver.deviceClasses" -}}
{{- $maps := .Values.extendedResources -}}
{{- if kindIs "string" $maps -}}
  {{- $maps = semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version -}}
{{- end -}}
{{- /* An older API server does not know the field, and refuses the whole class. */ -}}
{{- $maps = and $maps (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) -}}
{{- $classes := dict -}}
{{- range include "dra-driver.kinds" . | fromJson -}}
  {{- range $name, $selects := .deviceClasses -}}
    {{- $_ := set $classes $name (dict "selects" $selects) -}}
  {{- end -}}
  {{- range $classic, $selects := ternary .classicNames dict $maps -}}
    {{- $label := regexReplaceAll "[^a-z0-9]+" (lower (base $classic)) "-" -}}
    {{- $name := printf "%s.%s.dra.hypervisor" $label (dir $classic) -}}
    {{- if hasKey $classes $name -}}
      {{- fail (printf "the classic name %q and another would share the DeviceClass %s: rename one" $classic $name) -}}
    {{- end -}}
    {{- $_ := set $classes $name (dict "selects" $selects "classicName" $classic) -}}
  {{- end -}}
{{- end -}}
{{- toJson $classes -}}
{{- end }}

{{/* The kind table, as a JSON object: files/kinds.yaml, and the rows that `extraKinds` declares. */}}
{{- define "dra-driver.kindTable" -}}
{{- $table := .Files.Get "files/kinds.yaml" | fromYaml -}}
{{- range $key, $row := .Values.extraKinds -}}
  {{- if hasKey $table $key -}}
    {{- fail (printf "extraKinds.%s: a built-in kind can't be replaced: remove this entry" $key) -}}
  {{- end -}}
  {{- $_ := set $table $key $row -}}
{{- end -}}
{{- toJson $table -}}
{{- end }}

{{/* Not empty if the agent reads this value as false. It takes words and numbers for a boolean. */}}
{{- define "dra-driver.isFalse" -}}
{{- if has (toString . | lower) (list "false" "f" "no" "n" "off" "0") }}true{{ end -}}
{{- end }}

{{/* Not empty if this is a mapping with `enabled: false`. */}}
{{- define "dra-driver.isOff" -}}
{{- if kindIs "map" . }}{{ include "dra-driver.isFalse" (get . "enabled") }}{{ end -}}
{{- end }}

{{/* What a kind needs, as a JSON object: its .row of the table, and what its .settings add. */}}
{{- define "dra-driver.needs" -}}
{{- $needs := merge (omit .row "whenSet" | deepCopy) (dict "deviceClasses" dict "classicNames" dict "hostPaths" dict) -}}
{{- range $addition := .row.whenSet -}}
  {{- range $match := include "dra-driver.matches" (dict "addition" $addition "settings" $.settings) | fromJsonArray -}}
    {{- $_ := set $needs "privileged" (or $needs.privileged $addition.privileged false) -}}
    {{- $_ := merge $needs.hostPaths ($addition.hostPaths | default dict | deepCopy) -}}
    {{- range $section := list "deviceClasses" "classicNames" -}}
      {{- range $name, $selects := get $addition $section | default dict -}}
        {{- $filled := dict -}}
        {{- range $attribute, $value := $selects -}}
          {{- $_ := set $filled $attribute (include "dra-driver.fill" (list $value $match)) -}}
        {{- end -}}
        {{- with include "dra-driver.fill" (list $name $match) -}}
          {{- $_ := set (get $needs $section) . $filled -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $mount := $needs.hostPaths -}}
  {{- if and $mount.followsSetting (kindIs "map" $.settings) -}}
    {{- $file := get $.settings $mount.followsSetting -}}
    {{- if and $file (not (hasPrefix (printf "%s/" $mount.path) $file)) -}}
      {{- $_ := set $mount "path" (dir $file) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $needs -}}
{{- end }}

{{/* The mappings within .settings that have the setting of .addition, as a JSON list. */}}
{{- define "dra-driver.matches" -}}
{{- $values := list .settings -}}
{{- $matches := list -}}
{{- range $key := splitList "." .addition.setting -}}
  {{- $matches = list -}}
  {{- $below := list -}}
  {{- range $value := $values -}}
    {{- range $mapping := kindIs "slice" $value | ternary $value (list $value) -}}
      {{- if and (kindIs "map" $mapping) (not (include "dra-driver.isOff" $mapping)) -}}
        {{- $setting := get $mapping $key -}}
        {{- if and $setting (not (and $.addition.boolean (include "dra-driver.isFalse" $setting))) -}}
          {{- $matches = append $matches $mapping -}}
          {{- $below = append $below $setting -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $values = $below -}}
{{- end -}}
{{- toJson $matches -}}
{{- end }}

{{/* Takes a text and a mapping, and replaces each {key} in the text with the mapping's value. */}}
{{- define "dra-driver.fill" -}}
{{- $text := first . -}}
{{- range regexFindAll "[{]\\w+[}]" $text -1 -}}
  {{- $text = replace . (get (last $) (trimAll "{}" .) | default "" | toString) $text -}}
{{- end -}}
{{- $text -}}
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
  {{- $driver := .driver | default "dra.hypervisor" -}}
  {{- range $name, $selects := .deviceClasses -}}
    {{- $_ := set $classes $name (dict "driver" $driver "selects" $selects) -}}
  {{- end -}}
  {{- range $classic, $selects := ternary .classicNames dict $maps -}}
    {{- $label := regexReplaceAll "[^a-z0-9]+" (lower (base $classic)) "-" -}}
    {{- $name := printf "%s.%s.dra.hypervisor" $label (dir $classic) -}}
    {{- if hasKey $classes $name -}}
      {{- fail (printf "the classic name %q and another would share the DeviceClass %s: rename one" $classic $name) -}}
    {{- end -}}
    {{- $_ := set $classes $name (dict "driver" $driver "selects" $selects "classicName" $classic) -}}
  {{- end -}}
{{- end -}}
{{- toJson $classes -}}
{{- end }}

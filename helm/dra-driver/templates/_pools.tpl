{{/*
The pools as a JSON list. Each is `agent` with the pool's overrides, plus `kinds`, its rows of
the kind table, and with nodeSelectorTerms that keep it off the nodes of the pools before it.
Most templates ask for them, and comparing every pair is slow, so the answer is kept in the context.
*/}}
{{- define "dra-driver.pools" -}}
{{- if not (hasKey . "resolvedPools") -}}
  {{- $_ := set . "resolvedPools" (include "dra-driver.resolvePools" .) -}}
{{- end -}}
{{- .resolvedPools -}}
{{- end }}

{{- define "dra-driver.resolvePools" -}}
{{- $table := include "dra-driver.kindTable" . | fromJson -}}
{{- $pools := list -}}
{{- range .Values.pools | default (list (dict "name" "default")) -}}
  {{- $pool := mergeOverwrite (include "dra-driver.withoutNullKinds" $.Values.agent | fromJson) (include "dra-driver.withoutNullKinds" . | fromJson) -}}
  {{- /* The right that wakePods needs is given unasked only where its policy limits it. */ -}}
  {{- $config := $pool.config | default dict -}}
  {{- if and (not (hasKey $config "wakePods")) $.Values.admissionPolicy.enabled (include "dra-driver.hasAdmissionPolicies" $) -}}
    {{- $_ := set $pool "config" (set $config "wakePods" true) -}}
  {{- end -}}
  {{- if and (include "dra-driver.isOpenShift" $) (not $pool.seLinuxOptions) -}}
    {{- $_ := set $pool "seLinuxOptions" (dict "type" "spc_t") -}}
  {{- end -}}
  {{- $terms := $pool.nodeSelectorTerms -}}
  {{- range $earlier := $pools -}}
    {{- if eq $earlier.name $pool.name -}}
      {{- fail (printf "pools: the name %q is used twice: give each pool its own" $pool.name) -}}
    {{- end -}}
    {{- $terms = include "dra-driver.termsWithout" (dict "terms" $terms "pool" $pool "earlier" $earlier) | fromJsonArray -}}
  {{- end -}}
  {{- $_ := set $pool "nodeSelectorTerms" $terms -}}

  {{- $kinds := dict -}}
  {{- $named := ($pool.config | default dict).kinds | default dict -}}
  {{- range $name, $_ := $named -}}
    {{- if not (hasKey $table $name) -}}
      {{- fail (printf "config.kinds.%s: unknown kind: use one of %s, or declare it under extraKinds" $name (keys $table | sortAlpha | join ", ")) -}}
    {{- end -}}
  {{- end -}}
  {{- $volumes := dict -}}
  {{- $owners := dict -}}
  {{- range $name, $row := $table -}}
    {{- if and (or $row.onByDefault (hasKey $named $name)) (not (include "dra-driver.isOff" (get $named $name))) -}}
      {{- if $row.defaults -}}
        {{- $_ := set $named $name (merge (get $named $name | default dict) $row.defaults) -}}
      {{- end -}}
      {{- $needs := include "dra-driver.needs" (dict "row" $row "settings" (get $named $name)) | fromJson -}}
      {{- range $volume, $mount := $needs.hostPaths -}}
        {{- if ne $mount.path (get $volumes $volume | default $mount.path) -}}
          {{- fail (printf "the volume name %q stands for both %s and %s: rename it in extraKinds" $volume (get $volumes $volume) $mount.path) -}}
        {{- end -}}
        {{- $_ := set $volumes $volume $mount.path -}}
      {{- end -}}
      {{- range $label, $names := dict "DeviceClass" $needs.deviceClasses "classic name" $needs.classicNames -}}
        {{- range $used, $_ := $names -}}
          {{- with get $owners $used -}}
            {{- fail (printf "config.kinds.%s and config.kinds.%s both use the %s %s: rename one of them, or turn it off" . $name $label $used) -}}
          {{- end -}}
          {{- $_ := set $owners $used $name -}}
        {{- end -}}
      {{- end -}}
      {{- $_ := set $kinds $name $needs -}}
    {{- end -}}
  {{- end -}}
  {{- $pools = append $pools (set $pool "kinds" $kinds) -}}
{{- end -}}
{{- toJson $pools -}}
{{- end }}

{{/*
`agent` or a pool, as a JSON object. The agent reads `vm:` with no value as `vm: {}`, and `kinds:`
likewise. Spelling that out keeps a pool's null from erasing the settings that it inherits.
*/}}
{{- define "dra-driver.withoutNullKinds" -}}
{{- $settings := deepCopy . -}}
{{- $config := $settings.config | default dict -}}
{{- if hasKey $config "kinds" -}}
  {{- $_ := set $config "kinds" ($config.kinds | default dict) -}}
{{- end -}}
{{- range $name, $kind := $config.kinds -}}
  {{- if kindIs "invalid" $kind }}{{ $_ := set $config.kinds $name dict }}{{ end -}}
{{- end -}}
{{- toJson $settings -}}
{{- end }}

{{/*
.terms of .pool, narrowed to the nodes that .earlier does not select, as a JSON list.
Such a node differs from that selector in some label, so each term becomes one term per label,
unless it says so already. Pools with one selector may share its nodes out by their terms.
*/}}
{{- define "dra-driver.termsWithout" -}}
{{- $ours := .pool.nodeSelector | default dict -}}
{{- $disjoint := false -}}
{{- $differences := list -}}
{{- range $key, $value := .earlier.nodeSelector -}}
  {{- if hasKey $ours $key -}}
    {{- $disjoint = or $disjoint (ne (get $ours $key) $value) -}}
  {{- else -}}
    {{- $differences = append $differences (dict "key" $key "operator" "NotIn" "values" (list $value)) -}}
  {{- end -}}
{{- end -}}
{{- if not (or $disjoint $differences) -}}
  {{- $disjoint = include "dra-driver.termsExclude" (list .pool.nodeSelectorTerms .earlier.nodeSelectorTerms) -}}
{{- end -}}
{{- if not (or $disjoint $differences) -}}
  {{- fail (printf "pools: %q would get no node, since %q comes first and selects all of them: put the narrower pool first" .pool.name .earlier.name) -}}
{{- end -}}
{{- $narrowed := list -}}
{{- range $term := .terms | default (list dict) -}}
  {{- $rules := $term.matchExpressions | default list -}}
  {{- $differs := false -}}
  {{- range $differences -}}
    {{- $differs = or $differs (has . $rules) -}}
  {{- end -}}
  {{- if $differs -}}
    {{- $narrowed = append $narrowed $term -}}
  {{- else -}}
    {{- range $differences -}}
      {{- $narrowed = append $narrowed (set (deepCopy $term) "matchExpressions" (append $rules .)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson (empty $disjoint | ternary $narrowed (.terms | default list)) -}}
{{- end }}

{{/* Not empty if each term of one list has the opposite of a rule of each term of the other. */}}
{{- define "dra-driver.termsExclude" -}}
{{- $opposites := dict "In" "NotIn" "NotIn" "In" "Exists" "DoesNotExist" "DoesNotExist" "Exists" -}}
{{- $all := and (first .) (last .) -}}
{{- range $ours := first . -}}
  {{- range $theirs := last $ -}}
    {{- $opposed := false -}}
    {{- range $section, $rules := $ours -}}
      {{- range $rules -}}
        {{- $opposite := set (deepCopy .) "operator" (get $opposites .operator) -}}
        {{- $opposed = or $opposed (has $opposite (get $theirs $section | default list)) -}}
      {{- end -}}
    {{- end -}}
    {{- $all = and $all $opposed -}}
  {{- end -}}
{{- end -}}
{{- if $all }}true{{ end -}}
{{- end }}

{{/* The rows of the kind table that any pool has on, as a JSON object. */}}
{{- define "dra-driver.kinds" -}}
{{- $kinds := dict -}}
{{- range include "dra-driver.pools" . | fromJsonArray -}}
  {{- $kinds = merge $kinds .kinds -}}
{{- end -}}
{{- toJson $kinds -}}
{{- end }}

{{/* The fields of a pod spec that put it on the nodes of .pool, and let them pull .image. */}}
{{- define "dra-driver.poolPlacement" -}}
{{- with .pool.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .pool.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .pool.nodeSelectorTerms }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: {{- toYaml . | nindent 8 }}
{{- end }}
{{- with .pool.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

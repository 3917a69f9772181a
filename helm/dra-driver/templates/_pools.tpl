{{/*
The pools as a JSON list. Each is `agent` with the pool's overrides, plus `kinds`, its rows of
files/kinds.yaml, and with nodeSelectorTerms that keep it off the nodes of the pools before it.
*/}}
{{- define "dra-driver.pools" -}}
{{- $pools := list -}}
{{- range .Values.pools | default (list (dict "name" "default")) -}}
  {{- $pool := mergeOverwrite (deepCopy $.Values.agent) (deepCopy .) -}}
  {{- $terms := $pool.nodeSelectorTerms -}}
  {{- range $earlier := $pools -}}
    {{- if eq $earlier.name $pool.name -}}
      {{- fail (printf "pools: the name %q is used twice: give each pool its own" $pool.name) -}}
    {{- end -}}
    {{- $terms = include "dra-driver.termsWithout" (dict "terms" $terms "pool" $pool "earlier" $earlier) | fromJsonArray -}}
  {{- end -}}
  {{- $_ := set $pool "nodeSelectorTerms" $terms -}}

  {{- $kinds := dict -}}
  {{- $named := dig "config" "kinds" dict $pool -}}
  {{- range $name, $needs := $.Files.Get "files/kinds.yaml" | fromYaml -}}
    {{- $on := or $needs.onByDefault (hasKey $named $name) -}}
    {{- if kindIs "map" (get $named $name) -}}
      {{- $on = dig $name "enabled" true $named -}}
    {{- end -}}
    {{- if and $on $needs.defaults -}}
      {{- $_ := set $named $name (merge (get $named $name | default dict) $needs.defaults) -}}
    {{- end -}}
    {{- if $on -}}
      {{- $given := dict "name" $name "needs" $needs "settings" (get $named $name) -}}
      {{- $_ := set $kinds $name (include "dra-driver.needs" $given | fromJson) -}}
    {{- end -}}
  {{- end -}}
  {{- $pools = append $pools (set $pool "kinds" $kinds) -}}
{{- end -}}
{{- toJson $pools -}}
{{- end }}

{{/*
.terms of .pool, narrowed to the nodes that .earlier does not select, as a JSON list.
Such a node differs from that selector in some label, so each term becomes one term per label.
*/}}
{{- define "dra-driver.termsWithout" -}}
{{- $ours := .pool.nodeSelector | default dict -}}
{{- $disjoint := false -}}
{{- $narrowed := list -}}
{{- range $key, $value := .earlier.nodeSelector -}}
  {{- if hasKey $ours $key -}}
    {{- $disjoint = or $disjoint (ne (get $ours $key) $value) -}}
  {{- else -}}
    {{- $differs := dict "key" $key "operator" "NotIn" "values" (list $value) -}}
    {{- range $.terms | default (list dict) -}}
      {{- $narrowed = append $narrowed (set (deepCopy .) "matchExpressions" (append (.matchExpressions | default list) $differs)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if not (or $disjoint $narrowed) -}}
  {{- fail (printf "pools: %q would get no node, since %q comes first and selects all of them: put the narrower pool first" .pool.name .earlier.name) -}}
{{- end -}}
{{- toJson ($disjoint | ternary (.terms | default list) $narrowed) -}}
{{- end }}

{{/* The rows of files/kinds.yaml that any pool has on, as a JSON object. */}}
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

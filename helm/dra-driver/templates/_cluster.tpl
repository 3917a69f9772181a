{{/*
Not empty if Helm knows what the cluster serves.
Offline, Helm claims every group version that it was built with, but lists no kinds. So kinds are
what we ask for, and a list without DaemonSet did not come from a cluster.
*/}}
{{- define "dra-driver.seesCluster" -}}
{{- if .Capabilities.APIVersions.Has "apps/v1/DaemonSet" }}true{{ end -}}
{{- end }}

{{/* Not empty if pods need a SecurityContextConstraints. */}}
{{- define "dra-driver.isOpenShift" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- if or ($served.Has "security.openshift.io/v1") ($served.Has "security.openshift.io/v1/SecurityContextConstraints") }}true{{ end -}}
{{- end }}

{{/* The version of resource.k8s.io to render, or "none". */}}
{{- define "dra-driver.resourceApiVersion" -}}
{{- $version := .Values.resourceApiVersion -}}
{{- if eq $version "auto" -}}
  {{- $version = "none" -}}
  {{- range list "v1beta1" "v1beta2" "v1" -}}
    {{- if $.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/DeviceClass" .) -}}
      {{- $version = . -}}
    {{- end -}}
  {{- end -}}
  {{- $offline := not (include "dra-driver.seesCluster" .) -}}
  {{- if and $offline (eq $version "none") (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) -}}
    {{- $version = "v1" -}}
  {{- end -}}
{{- end -}}
{{- $version -}}
{{- end }}

{{/*
Not empty if the cluster has admission policies, as every cluster with DRA does. The right to write
slices is granted only then, so that a later cluster upgrade can't leave it unguarded.
*/}}
{{- define "dra-driver.hasAdmissionPolicies" -}}
{{- if or (ne (include "dra-driver.resourceApiVersion" .) "none") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
true
{{- end -}}
{{- end }}

{{/* Not empty if the controller has work: a pool has a kind that relies on it. Without DRA, only taps do. */}}
{{- define "dra-driver.hasController" -}}
{{- $needed := false -}}
{{- $hasDra := ne (include "dra-driver.resourceApiVersion" .) "none" -}}
{{- range $key, $kind := include "dra-driver.kinds" . | fromJson -}}
  {{- $needed = or $needed (and $kind.needsController (or $hasDra (eq $key "tap"))) -}}
{{- end -}}
{{- if and .Values.controller.enabled $needed -}}
true
{{- end -}}
{{- end }}

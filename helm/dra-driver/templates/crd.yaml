{{- /* A template, since `helm upgrade` never touches what is under crds/. */ -}}
{{ .Files.Get "files/domains.yaml" }}

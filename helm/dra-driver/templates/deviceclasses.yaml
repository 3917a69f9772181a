{{- $version := include "dra-driver.resourceApiVersion" . }}
{{- if ne $version "none" }}
{{- range include "dra-driver.kinds" . | fromJson }}
{{- range $name, $attributes := .deviceClasses }}
---
apiVersion: resource.k8s.io/{{ $version }}
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          {{- range $attribute, $value := $attributes }}
          && device.attributes["dra.hypervisor"].{{ $attribute }} == {{ quote $value }}
          {{- end }}
{{- end }}
{{- end }}
{{- end }}

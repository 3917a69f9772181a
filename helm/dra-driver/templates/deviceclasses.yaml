{{- $version := include "dra-driver.resourceApiVersion" . }}
{{- if ne $version "none" }}
{{- range $name, $class := include "dra-driver.deviceClasses" . | fromJson }}
---
apiVersion: resource.k8s.io/{{ $version }}
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels: {{- include "dra-driver.labels" $ | nindent 4 }}
spec:
  {{- with $class.classicName }}
  extendedResourceName: {{ quote . }}
  {{- end }}
  selectors:
    - cel:
        expression: >-
          device.driver == {{ quote $class.driver }}
          {{- range $attribute, $value := $class.selects }}
          && device.attributes[{{ quote $class.driver }}].{{ $attribute }} == {{ quote $value }}
          {{- end }}
{{- end }}
{{- end }}

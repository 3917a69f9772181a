{{- /* The tap kind may create Events in any namespace. Another kind with that right may need more of it. */}}
{{- $creators := list }}
{{- range $key, $kind := include "dra-driver.kinds" . | fromJson }}
  {{- range $kind.rules }}
    {{- if has "events" .resources }}
      {{- $creators = append $creators $key | uniq }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (eq (join "," $creators) "tap") .Values.admissionPolicy.enabled (include "dra-driver.hasAdmissionPolicies" .) }}
{{ include "dra-driver.agentPolicy" (dict "root" . "name" "pod-events" "group" "" "resource" "events" "operations" (list "CREATE")) }}
    - name: is-not-about-a-node
      expression: request.namespace != "default" || object.involvedObject.?kind.orValue("") != "Node"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: object.involvedObject.?kind.orValue("") == "Pod" && object.?reason.orValue("") == "HookFailed"
      reason: Forbidden
      message: an agent may create no Event but those on Nodes, and HookFailed on pods
    # A policy can't look up the pod's node, but a false Event shows where it came from.
    - expression: variables.node != "" && object.?source.?host.orValue("") == variables.node
      reason: Forbidden
      message: an agent must give its own node as an Event's source
{{- end }}

{{- if and .Values.admissionPolicy.enabled (include "dra-driver.hasAdmissionPolicies" .) }}
{{- $drivers := list "dra.hypervisor" }}
{{- range include "dra-driver.kinds" . | fromJson }}
  {{- $drivers = append $drivers .driver | compact | uniq }}
{{- end }}
{{ include "dra-driver.agentPolicy" (dict "root" . "name" "own-slices" "group" "resource.k8s.io" "resource" "resourceslices" "operations" (list "CREATE" "UPDATE" "DELETE")) }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # An update must neither take another's slice nor give one away, so both sides count.
    - name: specs
      expression: "[dyn(object), dyn(oldObject)].filter(slice, slice != null).map(slice, slice.spec)"
  validations:
    - expression: variables.node != ""
      reason: Forbidden
      message: "this token names no node: only the token of an agent's pod may write ResourceSlices"
    - expression: >-
        variables.specs.all(spec,
        spec.?nodeName.orValue("") == variables.node && spec.pool.name == variables.node)
      reason: Forbidden
      messageExpression: >-
        "the agent on " + variables.node + " may write only the ResourceSlices of its own node and pool"
    - expression: variables.specs.all(spec, spec.driver in {{ toJson $drivers }})
      reason: Forbidden
      message: the agent may write only the ResourceSlices of driver {{ join " or " $drivers }}
{{- end }}

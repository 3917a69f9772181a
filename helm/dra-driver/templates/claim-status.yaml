{{- /* RBAC can grant only the status of every claim. The policy cuts that down to our entries for one node. */}}
{{- $granted := false }}
{{- range include "dra-driver.kinds" . | fromJson }}
  {{- range .rules }}
    {{- $granted = or $granted (has "resourceclaims/status" .resources) }}
  {{- end }}
{{- end }}
{{- if and $granted .Values.admissionPolicy.enabled (include "dra-driver.hasAdmissionPolicies" .) }}
{{ include "dra-driver.agentPolicy" (dict "root" . "name" "claim-status" "group" "resource.k8s.io" "resource" "resourceclaims/status" "operations" (list "UPDATE")) }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    # A pool has its node's name, as the policy for slices makes sure.
    - name: others
      expression: >-
        [variables.new, variables.old].map(side, side.?status.?devices.orValue([]).filter(entry,
        entry.driver != "dra.hypervisor" || entry.pool != variables.node))
  validations:
    - expression: >-
        variables.old.?status.?allocation.?devices.?results.orValue([]).exists(result,
        result.driver == "dra.hypervisor" && result.pool == variables.node)
      reason: Forbidden
      message: an agent may write only the status of claims that have a device of its own node
    # Through `status` the API server itself keeps the spec.
    - expression: >-
        variables.others[0] == variables.others[1]
        && [variables.new, variables.old].all(side,
        side.?status.orValue({}).all(key, key == "devices"
        || variables.new.?status[?key] == variables.old.?status[?key])
        && side.metadata.all(key, key == "managedFields"
        || variables.new.metadata[?key] == variables.old.metadata[?key]))
      reason: Forbidden
      message: an agent may change nothing in a claim but its own entries in status.devices
{{- end }}

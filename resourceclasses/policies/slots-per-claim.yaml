# Keeps one claim from taking all of a node's slots. A container needs just one slot of a shared device.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dra-driver-slots-per-claim
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1, v1beta2, v1beta1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  variables:
    - name: most
      expression: "4"
    # The classes of each shared device. Add your own.
    - name: devices
      expression: >-
        [["dra.hypervisor", "kvm.dra.hypervisor", "mshv.dra.hypervisor",
          "hypervisor.hyperlight.dev.dra.hypervisor", "kvm.devices.kubevirt.io.dra.hypervisor"],
         ["domain.dra.hypervisor"],
         ["tun.dra.hypervisor", "tun.dra.hypervisor.dra.hypervisor",
          "tun.devices.kubevirt.io.dra.hypervisor"],
         ["vhost-net.dra.hypervisor", "vhost-net.dra.hypervisor.dra.hypervisor",
          "vhost-net.devices.kubevirt.io.dra.hypervisor"],
         ["vsock.dra.hypervisor", "vsock.dra.hypervisor.dra.hypervisor"],
         ["userfaultfd.dra.hypervisor", "userfaultfd.dra.hypervisor.dra.hypervisor"],
         ["tap.dra.hypervisor"],
         ["fuse.dra.hypervisor"],
         ["shared-gpu.dra.hypervisor", "gpu-shared.nvidia.com.dra.hypervisor"],
         ["shared-mig.dra.hypervisor"]]
    # Each request, as the list of its alternatives. Admin access takes no slot.
    # In v1beta1, the fields of `exactly` are the request's own.
    - name: requests
      expression: >-
        (request.resource.resource == "resourceclaims" ? dyn(object).spec : dyn(object).spec.spec)
        .?devices.?requests.orValue([])
        .map(r, r.?exactly.orValue(r))
        .filter(r, !r.?adminAccess.orValue(false))
        .map(r, r.?firstAvailable.orValue([r]))
  validations:
    - expression: >-
        variables.devices.all(classes, variables.requests.map(alternatives,
          ([0] + alternatives.filter(a, a.deviceClassName in classes).map(a,
            a.?allocationMode.orValue("") == "All" ? 1000 : int(a.?count.orValue(1)))).max()
        ).sum() <= variables.most)
      reason: Forbidden
      messageExpression: >-
        "a claim may take at most " + string(variables.most) + " slots of one shared device:"
        + " lower its counts, and don't use allocationMode: All"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dra-driver-slots-per-claim
spec:
  policyName: dra-driver-slots-per-claim
  validationActions: [Deny]

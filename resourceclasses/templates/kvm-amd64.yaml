# KVM on an x86-64 node. A selector can also use cpuVendor and nested, and, on nodes whose agent is
# privileged, apiVersion and maxVcpus. Guard those two with `"maxVcpus" in device.attributes[...]`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: kvm-amd64
spec:
  spec:
    devices:
      requests:
        - name: hypervisor
          exactly:
            deviceClassName: kvm.dra.hypervisor
            selectors:
              - cel:
                  expression: device.attributes["dra.hypervisor"].architecture == "amd64"

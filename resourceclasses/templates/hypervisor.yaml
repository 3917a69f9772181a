# Whichever hypervisor the node has. The device node belongs to the container's user.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hypervisor
spec:
  spec:
    devices:
      requests:
        - name: hypervisor
          exactly:
            deviceClassName: dra.hypervisor

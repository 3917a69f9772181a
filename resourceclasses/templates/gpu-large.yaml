# A whole GPU with at least 64 GiB. Needs nvidiaGpu with serve: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-large
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.dra.hypervisor
            selectors:
              - cel:
                  expression: >-
                    device.capacity["dra.hypervisor"].memory.compareTo(quantity("64Gi")) >= 0

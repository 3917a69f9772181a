# One replica of a shared GPU. Needs nvidiaGpu with serve: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-replica
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: shared-gpu.dra.hypervisor

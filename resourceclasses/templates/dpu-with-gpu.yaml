# A DPU function and a GPU under one PCIe root. Needs dpu and nvidiaGpu with serve: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dpu-with-gpu
spec:
  spec:
    devices:
      requests:
        - name: function
          exactly:
            deviceClassName: dpu.dra.hypervisor
        - name: gpu
          exactly:
            deviceClassName: gpu.dra.hypervisor
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot

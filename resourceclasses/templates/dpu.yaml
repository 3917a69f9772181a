# The two functions that a network function runs between. Needs dpu with serve: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dpu
spec:
  spec:
    devices:
      requests:
        - name: functions
          exactly:
            deviceClassName: dpu.dra.hypervisor
            count: 2

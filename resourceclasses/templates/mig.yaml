# A MIG instance of one profile. Needs nvidiaGpu with serve: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mig
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig.dra.hypervisor
            selectors:
              - cel:
                  expression: >-
                    device.attributes["dra.hypervisor"].profile == "1g.5gb"

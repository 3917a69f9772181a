# One enclave with two whole cores of one NUMA node. Needs nitroEnclave and nitroCpu with serve: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: nitro-enclave
spec:
  spec:
    devices:
      requests:
        - name: enclave
          exactly:
            deviceClassName: nitro-enclave.dra.hypervisor
        - name: cores
          exactly:
            deviceClassName: nitro-core.dra.hypervisor
            count: 2
      constraints:
        - requests: [cores]
          matchAttribute: dra.hypervisor/numaNode

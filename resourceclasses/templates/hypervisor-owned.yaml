# A hypervisor whose device node has a stated owner: for a container that changes user after it starts.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hypervisor-owned
spec:
  spec:
    devices:
      requests:
        - name: hypervisor
          exactly:
            deviceClassName: dra.hypervisor
      config:
        - requests: [hypervisor]
          opaque:
            driver: dra.hypervisor
            parameters:
              apiVersion: dra.hypervisor/v1alpha1
              kind: HypervisorConfig
              uid: 1000
              gid: 1000

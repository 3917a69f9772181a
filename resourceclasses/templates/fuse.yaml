# A device from the config: hostDevices: [{name: fuse, paths: [/dev/fuse], count: 10}]
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fuse
spec:
  spec:
    devices:
      requests:
        - name: fuse
          exactly:
            deviceClassName: fuse.dra.hypervisor

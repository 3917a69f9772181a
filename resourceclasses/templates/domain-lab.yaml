# The settings and files of the Domain "lab" in the pod's namespace, at /run/domains/lab.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: domain-lab
spec:
  spec:
    devices:
      requests:
        - name: domain
          exactly:
            deviceClassName: domain.dra.hypervisor
      config:
        - requests: [domain]
          opaque:
            driver: dra.hypervisor
            parameters:
              apiVersion: dra.hypervisor/v1alpha1
              kind: DomainConfig
              domain: lab

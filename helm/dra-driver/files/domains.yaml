apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: domains.dra.hypervisor
  annotations:
    # Deleting the definition would delete every Domain in the cluster.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: dra.hypervisor
  scope: Namespaced
  names:
    kind: Domain
    listKind: DomainList
    plural: domains
    singular: domain
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A group of pods in one namespace that share settings and files.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              default: {}
              x-kubernetes-validations:
                # Setting values count as characters here: counting their bytes is over the API
                # server's cost limit. The agent counts bytes. Older servers can't bound a sum()
                # that directly follows map(), hence the one-element list.
                - rule: >-
                    [(has(self.settings) ? self.settings.map(k, size(bytes(k)) + size(self.settings[k])) : [0])
                    + (has(self.files) ? self.files.map(k, size(k) + size(bytes(self.files[k]))) : [0])]
                    .all(sizes, sizes.sum() <= 262144)
                  message: >-
                    settings and files may hold 256 KiB together, keys included:
                    put larger data in a volume
                - rule: >-
                    has(self.claimTemplate) == has(oldSelf.claimTemplate)
                    && (!has(self.claimTemplate) || self.claimTemplate == oldSelf.claimTemplate)
                  message: >-
                    claimTemplate is immutable: delete the Domain and create it again
              properties:
                settings:
                  description: Becomes settings.json in each pod, and is kept current.
                  type: object
                  maxProperties: 256
                  additionalProperties: {type: string, maxLength: 262144}
                files:
                  description: Each entry becomes files/<name> in each pod, and is kept current.
                  type: object
                  maxProperties: 64
                  additionalProperties: {type: string, maxLength: 262144}
                  x-kubernetes-validations:
                    - rule: >-
                        self.all(name, name.matches('^[A-Za-z0-9._-]{1,253}$')
                        && name != '.' && !name.startsWith('..'))
                      message: >-
                        a file name is 1 to 253 letters, digits, ".", "_" or "-",
                        is not "." and does not start with ".."
                size:
                  description: The Domain is ready once this many members have an address.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 1024
                claimTemplate:
                  description: The ResourceClaimTemplate to make for this Domain's members. Immutable.
                  type: object
                  required: [name]
                  properties:
                    name:
                      description: The name of the template.
                      type: string
                      maxLength: 253
                      pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                    deviceClasses:
                      description: The classes that a member gets one device of, beside its seat.
                      type: array
                      maxItems: 31
                      items:
                        type: string
                        maxLength: 253
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
            status:
              type: object

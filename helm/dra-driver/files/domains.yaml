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
        - {name: Members, type: integer, jsonPath: .status.memberCount}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A group of pods in one namespace that share settings and files.
          type: object
          x-kubernetes-validations:
            - rule: "!has(self.spec.claimTemplate) || size(self.metadata.name) <= 63"
              message: >-
                a Domain with a claimTemplate has a name of at most 63 characters,
                because its members carry that name in a label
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
                      description: The classes that a member gets one device of, beside its slot in the Domain.
                      type: array
                      maxItems: 31
                      items:
                        type: string
                        maxLength: 253
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
            status:
              description: Written by the controller.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                memberCount: {type: integer, format: int32}
                members:
                  description: The live member pods, by index.
                  type: array
                  maxItems: 1024
                  # Atomic, as the default is: a keyed list would list every member in managedFields.
                  items:
                    type: object
                    required: [index, pod]
                    properties:
                      index: {type: integer, format: int32, minimum: 0, maximum: 1023}
                      pod: {type: string, maxLength: 253}
                      podUID: {type: string, maxLength: 63}
                      node: {type: string, maxLength: 253}
                      address: {type: string, maxLength: 45}
                      mac: {type: string, maxLength: 17}
                departed:
                  description: Free indexes, each with the name of the pod that had it last.
                  type: array
                  maxItems: 1024
                  items:
                    type: object
                    required: [index, pod]
                    properties:
                      index: {type: integer, format: int32, minimum: 0, maximum: 1023}
                      pod: {type: string, maxLength: 253}
                conditions:
                  description: Ready, and with a claimTemplate also TemplateReady.
                  type: array
                  maxItems: 8
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}

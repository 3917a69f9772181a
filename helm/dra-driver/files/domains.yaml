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
        - {name: Ready-Pods, type: integer, jsonPath: .status.readyMembers}
        - {name: Template, type: string, jsonPath: '.status.conditions[?(@.type=="TemplateReady")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.status=="False")].reason'}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.status=="False")].message'}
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
                # server's cost limit. The controller and the agent count bytes. Older servers
                # can't bound a sum() that directly follows map(), hence the one-element list.
                - rule: >-
                    [(has(self.settings) ? self.settings.map(k, size(bytes(k)) + size(self.settings[k])) : [0])
                    + (has(self.files) ? self.files.map(k, size(k) + size(bytes(self.files[k]))) : [0])
                    + [has(self.cloudInit) && has(self.cloudInit.userData) ? size(bytes(self.cloudInit.userData)) : 0]]
                    .all(sizes, sizes.sum() <= 262144)
                  message: >-
                    settings, files and cloudInit.userData may hold 256 KiB together, keys included:
                    put larger data in a volume
                - rule: >-
                    has(self.claimTemplate) == has(oldSelf.claimTemplate)
                    && (!has(self.claimTemplate) || self.claimTemplate.name == oldSelf.claimTemplate.name)
                  message: >-
                    claimTemplate.name is immutable, so a claimTemplate can't be added, removed or
                    renamed: delete the Domain and create it again
                - rule: >-
                    has(self.network) == has(oldSelf.network)
                    && (!has(self.network) || self.network == oldSelf.network)
                  message: >-
                    network is immutable, because running guests have their addresses from it:
                    delete the Domain and create it again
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
                network:
                  description: Joins the guests of members that have a tap in one Ethernet segment. Immutable.
                  type: object
                  required: [subnet]
                  properties:
                    subnet:
                      description: >-
                        An IPv4 subnet, such as 198.19.0.0/24. Its first address is the gateway,
                        and a member's guest has address number index + 2.
                      type: string
                      maxLength: 18
                      x-kubernetes-validations:
                        - rule: >-
                            self.matches(r'^(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))/([89]|[12]\d|30)$')
                          message: must be an IPv4 subnet from /8 to /30, such as 198.19.0.0/24
                # Unless the client asks for strict validation, the API server drops an unknown key,
                # and `intenet: false` would leave a guest open. So such keys are kept, and refused
                # by counting: a rule can't read them, but size() includes them.
                egress:
                  description: >-
                    Where the guests behind the taps in this Domain's claims may connect, in place
                    of the admin's default. An edit reaches running guests.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - rule: >-
                        size(dyn(self)) == [has(self.enabled), has(self.internet), has(self.allow),
                        has(self.deny), has(self.ownPod)].filter(given, given).size()
                      message: "has an unknown key: use enabled, internet, allow, deny and ownPod"
                    - rule: >-
                        !has(self.allow) || [self.allow.map(r, has(r.ports) ? size(r.ports) : 0) + [0]]
                        .all(counts, counts.sum() <= 8192)
                      message: >-
                        the rules may list 8,192 ports together: leave ports out of a rule to open
                        every port
                  properties:
                    enabled:
                      description: Whether a guest may open connections to anything outside its pod. True by default.
                      type: boolean
                    internet:
                      description: Whether it may connect to every address that is not private. True by default.
                      type: boolean
                    ownPod:
                      description: Whether it may connect to its own pod. False by default.
                      type: boolean
                    deny:
                      description: Ranges that it may not connect to, even if they are in allow.
                      type: array
                      maxItems: 1024
                      items: &range
                        type: string
                        maxLength: 24
                        x-kubernetes-validations:
                          - rule: >-
                              self.matches(r'^\s*((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(/(3[0-2]|[12]?\d))?\s*$')
                            message: must be an IPv4 address or range, such as 203.0.113.0/24
                    allow:
                      description: Destinations that it may connect to, even if they are private.
                      type: array
                      maxItems: 1024
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - rule: has(self.cidr) != has(self.name)
                            message: a rule has either cidr or name
                          - rule: >-
                              size(dyn(self))
                              == [has(self.cidr), has(self.name), has(self.ports)].filter(given, given).size()
                            message: "has an unknown key: use cidr, name and ports"
                        properties:
                          cidr: *range
                          name:
                            description: A host name, or "*." and a name for all of its subdomains.
                            type: string
                            maxLength: 254
                            x-kubernetes-validations:
                              - rule: >-
                                  self.matches(r'^\s*(\*|[-\w]{1,63})(\.[-\w]{1,63})*\.[a-zA-Z][-\w]{0,62}\.?\s*$')
                                message: >-
                                  must be only a full host name in ASCII, such as pypi.org,
                                  *.pypi.org or db.NAMESPACE.svc.cluster.local: an address goes in cidr
                          ports:
                            description: Without this key, the rule covers every port and protocol.
                            type: array
                            minItems: 1
                            maxItems: 64
                            items:
                              type: object
                              required: [port]
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - rule: "size(dyn(self)) == (has(self.protocol) ? 2 : 1)"
                                  message: "has an unknown key: use port and protocol"
                              properties:
                                port: {type: integer, format: int32, minimum: 1, maximum: 65535}
                                protocol:
                                  description: TCP, which is the default, or UDP.
                                  type: string
                                  maxLength: 8
                                  pattern: '^\s*([Tt][Cc][Pp]|[Uu][Dd][Pp])\s*$'
                cloudInit:
                  description: >-
                    Gives each claim seed.iso, a NoCloud disk with its own instance id and host
                    name. A claim keeps the disk that it was prepared with.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - rule: "size(dyn(self)) == (has(self.userData) ? 1 : 0)"
                      message: "has an unknown key: use userData"
                  properties:
                    userData:
                      description: Any text that cloud-init takes. Whoever can read the Domain can read it.
                      type: string
                      maxLength: 262144
                artifacts:
                  description: >-
                    Large files that each node downloads once, checks, and shows read-only as
                    artifacts/<name>. A claim keeps the ones that it was prepared with.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, url]
                    # A rule can't ask for the size: it fails on one that was stored as 2.0000000001.
                    # An error names the choice that matched more, so the first repeats two fields.
                    anyOf:
                      - {required: [size], properties: {name: {minLength: 1}, url: {minLength: 1}}}
                      - properties: {url: {pattern: '^[oO][cC][iI]:'}}
                    x-kubernetes-validations:
                      - rule: self.url.matches('^(?i)oci:') || has(self.sha256)
                        message: needs a sha256 and a size, which `kubectl dra artifact URL` prints
                      - rule: self.url.matches('^(?i)oci:') || !has(self.file)
                        message: file picks a layer, so it needs an oci:// url
                    properties:
                      name:
                        description: The name of the file.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                          - rule: "self.matches('^[A-Za-z0-9._-]+$') && self != '.' && !self.startsWith('..')"
                            message: >-
                              an artifact's name is 1 to 253 letters, digits, ".", "_" or "-",
                              is not "." and does not start with ".."
                      url:
                        description: Where to download it. The agent's config must list the source.
                        type: string
                        maxLength: 2048
                        x-kubernetes-validations:
                          - rule: self.matches(r'^(?i)(https?://[^\s/?#@]+([/?]\S*)?|oci://[^\s/?#@]+/[^\s@]+@sha256:[0-9a-f]{64})$')
                            message: >-
                              must be an http or https URL, or oci://HOST/NAME@sha256:DIGEST, with no
                              spaces, user name or password: credentials belong in the agent's source,
                              and `kubectl dra artifact URL` turns a tag into its digest
                      sha256:
                        description: The download's SHA-256 digest, as 64 hex digits in either case.
                        type: string
                        maxLength: 64
                        pattern: '^[0-9a-fA-F]{64}$'
                      size:
                        description: The download's exact size in bytes, up to 1 TiB.
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 1099511627776
                      decompress:
                        description: How the download is compressed. Pods see the decompressed file.
                        type: string
                        enum: [zstd, gzip, xz]
                      file:
                        description: The title of the manifest's layer, if it has several.
                        type: string
                        maxLength: 1024
                claimTemplate:
                  description: >-
                    The ResourceClaimTemplate to make for this Domain's members. An edit replaces
                    the template, and running members keep their claims. Up to 256 KiB of JSON.
                  type: object
                  required: [name]
                  properties:
                    name:
                      description: The name of the template. Immutable.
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
                    # The limits below are those of a ResourceClaim. Any other field is kept, so
                    # that each cluster accepts those that its own version knows. No schema can
                    # limit the size of such a field, so the controller limits the whole template.
                    #
                    # A new limit must not be a rule in CEL: before Kubernetes 1.33 those also apply
                    # to a write of the status, which a stored Domain past the limit would then fail.
                    requests:
                      description: More requests, as in a resource.k8s.io/v1 ResourceClaim.
                      type: array
                      maxItems: 31
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name]
                        x-kubernetes-validations:
                          - rule: has(self.exactly) != has(self.firstAvailable)
                            message: >-
                              a request has either exactly or firstAvailable, as in
                              {name: gpu, exactly: {deviceClassName: CLASS}}
                        properties:
                          name:
                            type: string
                            maxLength: 63
                            pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                            x-kubernetes-validations:
                              - rule: self != 'domain'
                                message: >-
                                  the request named "domain" is the member's Domain slot:
                                  choose another name
                          exactly:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            maxProperties: 16
                            required: [deviceClassName]
                            properties:
                              deviceClassName: {type: string, maxLength: 253}
                              allocationMode: &word {type: string, maxLength: 63}
                              count: {type: integer, format: int64}
                              selectors: &selectors
                                type: array
                                maxItems: 32
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  maxProperties: 1
                                  required: [cel]
                                  properties:
                                    cel:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      maxProperties: 1
                                      required: [expression]
                                      properties:
                                        expression: {type: string, maxLength: 10240}
                              tolerations: &tolerations
                                type: array
                                maxItems: 16
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  maxProperties: 16
                                  properties:
                                    key: {type: string, maxLength: 317}
                                    operator: *word
                                    value: *word
                                    effect: *word
                                    tolerationSeconds: {type: integer, format: int64}
                              adminAccess:
                                type: boolean
                                x-kubernetes-validations:
                                  - rule: "!self"
                                    message: >-
                                      a Domain's members can't have adminAccess:
                                      ask for it in a ResourceClaim of your own
                          firstAvailable:
                            type: array
                            minItems: 1
                            maxItems: 8
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              maxProperties: 16
                              required: [name, deviceClassName]
                              properties:
                                name: {type: string, maxLength: 63}
                                deviceClassName: {type: string, maxLength: 253}
                                allocationMode: *word
                                count: {type: integer, format: int64}
                                selectors: *selectors
                                tolerations: *tolerations
                    constraints:
                      description: Constraints, as in a ResourceClaim.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        # One of the two attributes, and beside it only `requests`.
                        maxProperties: 2
                        oneOf: [{required: [matchAttribute]}, {required: [distinctAttribute]}]
                        anyOf: [{maxProperties: 1}, {required: [requests]}]
                        properties:
                          requests:
                            type: array
                            maxItems: 32
                            items: {type: string, maxLength: 127}
                          matchAttribute: {type: string, maxLength: 317}
                          distinctAttribute: {type: string, maxLength: 317}
                    config:
                      description: More configuration, as in a ResourceClaim.
                      type: array
                      maxItems: 31
                      items:
                        type: object
                        required: [opaque]
                        properties:
                          requests:
                            type: array
                            maxItems: 32
                            items: {type: string, maxLength: 127}
                          opaque:
                            type: object
                            required: [driver, parameters]
                            x-kubernetes-validations:
                              - rule: >-
                                  self.driver != 'dra.hypervisor' || !has(self.parameters.kind)
                                  || self.parameters.kind != 'DomainConfig'
                                message: >-
                                  the controller writes the template's DomainConfig: remove this
                                  one, and join another Domain with a second claim
                            properties:
                              driver: {type: string, maxLength: 63}
                              parameters:
                                description: Up to 10 KiB of JSON.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  kind: {type: string, maxLength: 253}
            status:
              description: Written by the controller.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                memberCount: {type: integer, format: int32}
                readyMembers:
                  description: The number of members whose pods are Ready.
                  type: integer
                  format: int32
                formed:
                  description: True from the first time that size is met, for the rest of the Domain's life.
                  type: boolean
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
                      ready:
                        description: Whether the pod itself is Ready.
                        type: boolean
                      publicKey:
                        description: The WireGuard public key of the member's tap, in base64.
                        type: string
                        maxLength: 44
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
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}

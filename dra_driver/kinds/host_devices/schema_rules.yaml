# JSON Schema that `make generate` merges into each model's, for the chart's values. It says what
# the validators in settings.py and groups.py check.
NodePath:
  type: [object, string]
  if: {type: string}
  then: {pattern: '^/[^\x00-\x1f\x7f-\xa0]*$', not: {pattern: '/\.\.(/|$)'}}
  properties:
    containerPath: &no-glob {allOf: [{pattern: '^[^*?\[]*$'}]}
    permissions: {pattern: '(?i)^\s*[rwm]+\s*$'}
Group:
  oneOf:
    - &has-paths {required: [paths], properties: {paths: {minItems: 1}}}
    - &has-usb {required: [usb], properties: {usb: {minItems: 1}}}
HostMount:
  properties: {path: *no-glob, containerPath: *no-glob}
UsbMatch:
  properties:
    vendor: &usb-id {pattern: '(?i)^\s*(0x)?[0-9a-f]{4}\s*$'}
    product: *usb-id
HostDeviceSettings:
  properties:
    name:
      not:
        enum: [hypervisor, kvm, mshv, domain, nitro-enclave, nitro-core, dpu, gpu, mig, shared-gpu, shared-mig]
    usb:
      type: [array, object]
      if: {type: object}
      then: {$ref: '#/definitions/UsbMatch'}
    mode: {pattern: '(?i)^\s*(0[0-7]{3}|host)\s*$'}
    env:
      propertyNames: {pattern: '^[-._A-Za-z0-9]+$'}
      additionalProperties: {pattern: '^[^\x00]*$'}
  allOf:
    - $comment: An entry names a device.
      anyOf:
        - *has-paths
        - {required: [groups], properties: {groups: {minItems: 1}}}
        - *has-usb
    - $comment: The classic route needs a name.
      if: {required: [serve], properties: {serve: {pattern: '(?i)classic'}}}
      then: {required: [classicName], properties: {classicName: {type: string}}}
    - $comment: An exclusive entry has no count above 1.
      if:
        required: [exclusive]
        properties: {exclusive: &is-true {anyOf: [{enum: [true, 1]}, {type: string, pattern: '(?i)^(t|y|on|1)'}]}}
      then:
        allOf:
          - &at-most-one
            properties: {count: &one {maximum: 1, pattern: '^\s*\+?0*1(\.0+)?\s*$'}}
          - properties: {groups: {items: *at-most-one}}
    - $comment: An entry that is not exclusive has no count of 1.
      if: &shared
        required: [exclusive]
        properties: {exclusive: {anyOf: [{enum: [false, 0]}, {type: string, pattern: '(?i)^(f|n|off|0)'}]}}
      then:
        allOf:
          - &not-one
            properties: {count: {minimum: 2, not: {type: string, pattern: '^\s*\+?0*1(\.0+)?\s*$'}}}
          - &no-group-of-one
            properties: {groups: {items: *not-one}}
    - $comment: Only an entry whose devices are all shared can be served on both routes.
      if:
        anyOf:
          - *shared
          - allOf: [{not: *at-most-one}, *no-group-of-one]
          - not: {anyOf: [*has-paths, *has-usb]}
            properties: {groups: {items: {not: *at-most-one}}}
      else:
        properties: {serve: {pattern: '(?i)dra|classic'}}
    - $comment: A limit needs pairing by order.
      if: {required: [pairing], properties: {pairing: {pattern: '(?i)order'}}}
      else:
        allOf:
          - &no-limit
            properties: {paths: {items: {properties: {limit: *one}}}}
          - properties: {groups: {items: *no-limit}}
    - $comment: A device node outside /dev needs searchHostRoot.
      if: {required: [searchHostRoot], properties: {searchHostRoot: *is-true}}
      else:
        allOf:
          - &nodes-under-dev
            properties:
              paths:
                items:
                  allOf:
                    - &under-dev
                      if: {type: string}
                      then: {pattern: '^/dev(/|$)'}
                    - if: {required: [type], properties: {type: {pattern: '(?i)mount'}}}
                      else: {properties: {path: *under-dev}}
          - properties: {groups: {items: *nodes-under-dev}}

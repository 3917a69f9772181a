# JSON Schema that `make generate` merges into each model's, for the chart's values.
VfioEntry:
  properties:
    vendor: &pci-id {pattern: '(?i)^\s*(0x)?[0-9a-f]{4}\s*$'}
    device: *pci-id
    addresses:
      items: {pattern: '(?i)^\s*([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\s*$'}
  allOf:
    - $comment: An entry has both vendor and device, or addresses.
      if:
        anyOf:
          - &has-vendor {required: [vendor], properties: {vendor: {type: string}}}
          - &has-device {required: [device], properties: {device: {type: string}}}
      then: {allOf: [*has-vendor, *has-device]}
      else: {required: [addresses], properties: {addresses: {minItems: 1}}}
VfioSettings:
  allOf:
    - $comment: Binding needs the DRA route, and the classic route needs a classicName.
      if:
        required: [devices]
        properties:
          devices:
            contains:
              required: [bind]
              properties: {bind: {anyOf: [{enum: [true, 1]}, {type: string, pattern: '(?i)^(t|y|on|1)'}]}}
      then: &by-dra {required: [serve], properties: {serve: {pattern: '(?i)dra'}}}
      else:
        if: *by-dra
        else:
          properties:
            devices:
              items: {required: [classicName], properties: {classicName: {type: string}}}

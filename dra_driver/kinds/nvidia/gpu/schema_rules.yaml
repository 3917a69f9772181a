# JSON Schema that `make generate` merges into each model's, for the chart's values. It says what
# the validators in values.py and sharing.py check.
NvidiaGpuSettings:
  properties:
    imexChannelIds: {maxItems: 1, items: {minimum: 0, maximum: 0}}
    cdiAnnotationPrefix:
      pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/$'
      maxLength: 254
    disableHealthchecks: &xids
      items:
        type: [string, integer]
        pattern: '^\s*(?i:all|xids|[0-9]{1,9})\s*$'
        minimum: 0
        maximum: 999999999
    enableHealthchecks: *xids
    # The chart mounts it for writing, so it can't be the root.
    mpsRoot: {allOf: [{pattern: ^/.+}]}
SharedResource:
  properties:
    name: &resource-name
      pattern: '^(nvidia\.com/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
      allOf: [{pattern: '^(nvidia\.com/)?[^/]{1,52}$'}]
    rename: *resource-name
    devices: {const: all}
Sharing:
  $comment: At most one of timeSlicing and mps is set.
  anyOf:
    - patternProperties: {'(?i)^timeSlicing$': {enum: [null, '']}}
    - patternProperties: {'(?i)^mps$': {enum: [null, '']}}

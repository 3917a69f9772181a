# JSON Schema that `make generate` merges into each model's, for the chart's values.
DpuSettings:
  properties:
    # The chart mounts the socket's directory, which therefore can't be the root.
    socket: {allOf: [{pattern: ^/.+/.+}]}

# JSON Schema that `make generate` merges into each model's, for the chart's values.
TapSettings:
  properties:
    subnet: {pattern: '^\s*[0-9]{1,3}(\.[0-9]{1,3}){3}/[0-9]{1,2}\s*$'}
    allowLinkLocal:
      items: {pattern: '^\s*169\.254(\.[0-9]{1,3}){2}(/[0-9]{1,2})?\s*$'}

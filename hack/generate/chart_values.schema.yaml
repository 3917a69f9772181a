# The chart's own values. `make generate` adds definitions/config, from the agent's models, and
# writes the result to helm/dra-driver/values.schema.json.
$schema: http://json-schema.org/draft-07/schema#
type: object
additionalProperties: false
required: [image, resourceApiVersion, admissionPolicy, agent, controller, monitoring]
properties:
  global: {type: object}
  enabled: {type: boolean} # for a parent chart's `condition`
  image:
    type: object
    additionalProperties: false
    required: [repository, pullPolicy]
    properties:
      repository: {type: string, minLength: 1}
      tag: {type: string}
      digest: {type: string, pattern: '^(sha256:[0-9a-f]{64})?$'}
      pullPolicy:
        enum: [Always, IfNotPresent, Never]
      pullSecrets:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [name]
          properties:
            name: {type: string}
  resourceApiVersion:
    enum: [auto, v1, v1beta2, v1beta1, none]
  extendedResources:
    enum: [auto, true, false]
  admissionPolicy:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: {type: boolean}
  agent:
    allOf:
      - {$ref: '#/definitions/settings'}
    required: [kubeletDir, devicePluginDir, cdiDir, logFormat, logLevel, httpPort, overlap]
    not:
      required: [name]
  controller:
    type: object
    additionalProperties: false
    required: [enabled, replicas, logFormat, logLevel]
    properties:
      enabled: {type: boolean}
      replicas: {type: integer, minimum: 1}
      logFormat: {$ref: '#/definitions/settings/properties/logFormat'}
      logLevel: {$ref: '#/definitions/settings/properties/logLevel'}
      nodeSelector: {$ref: '#/definitions/settings/properties/nodeSelector'}
      tolerations: {$ref: '#/definitions/settings/properties/tolerations'}
      priorityClassName: {$ref: '#/definitions/settings/properties/priorityClassName'}
      podLabels: {$ref: '#/definitions/settings/properties/podLabels'}
      podAnnotations: {$ref: '#/definitions/settings/properties/podAnnotations'}
      resources: {$ref: '#/definitions/settings/properties/resources'}
  monitoring:
    type: object
    additionalProperties: false
    required: [podMonitor, alerts, dashboard]
    properties:
      podMonitor:
        type: object
        additionalProperties: false
        properties:
          enabled: {type: boolean}
          interval: {type: string, pattern: '^([0-9]+(h|m|s))+$'}
          labels: {$ref: '#/definitions/settings/properties/podLabels'}
      alerts:
        type: object
        additionalProperties: false
        properties:
          enabled: {type: boolean}
          labels: {$ref: '#/definitions/settings/properties/podLabels'}
      dashboard:
        type: object
        additionalProperties: false
        properties:
          enabled: {type: boolean}
          labels: {$ref: '#/definitions/settings/properties/podLabels'}
  pools:
    type: array
    items:
      allOf:
        - {$ref: '#/definitions/settings'}
      required: [name]
  extraKinds:
    type: object
    propertyNames: {pattern: '^[A-Za-z][-_A-Za-z0-9]{0,62}$'}
    additionalProperties: {$ref: '#/definitions/kindRow'}
definitions:
  settings:
    type: object
    additionalProperties: false
    properties:
      name: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
      config: {$ref: '#/definitions/config'}
      env:
        type: object
        propertyNames:
          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
          not: {enum: [NODE_NAME, POD_UID]}
        additionalProperties:
          type: [string, integer, boolean]
      configMaps:
        type: object
        propertyNames: {$ref: '#/definitions/directory'}
        additionalProperties: {type: string, minLength: 1}
      secrets: {$ref: '#/definitions/settings/properties/configMaps'}
      privileged: {type: boolean}
      seLinuxOptions:
        type: object
        additionalProperties: false
        properties:
          user: {type: string}
          role: {type: string}
          type: {type: string}
          level: {type: string}
      kubeletDir: {$ref: '#/definitions/directory'}
      devicePluginDir: {$ref: '#/definitions/directory'}
      cdiDir: {$ref: '#/definitions/directory'}
      hostPaths:
        type: object
        additionalProperties: {$ref: '#/definitions/directory'}
      logFormat:
        enum: [text, json]
      logLevel:
        enum: [debug, info, warning, error]
      overlap:
        enum: [auto, true, false]
      httpPort: {type: integer, minimum: 1024, maximum: 65535}
      nodeSelector: {$ref: '#/definitions/strings'}
      nodeSelectorTerms:
        type: array
        items:
          type: object
          additionalProperties: false
          minProperties: 1
          properties:
            matchExpressions: {$ref: '#/definitions/requirements'}
            matchFields: {$ref: '#/definitions/requirements'}
      tolerations:
        type: array
        items:
          type: object
          additionalProperties: false
          properties:
            key: {type: string}
            operator:
              enum: [Exists, Equal, Gt, Lt]
            value: {type: string}
            effect:
              enum: ['', NoSchedule, PreferNoSchedule, NoExecute]
            tolerationSeconds: {type: integer}
      priorityClassName: {type: string}
      podLabels: {$ref: '#/definitions/strings'}
      podAnnotations: {$ref: '#/definitions/strings'}
      resources:
        type: object
        additionalProperties: false
        properties:
          requests: {$ref: '#/definitions/quantities'}
          limits: {$ref: '#/definitions/quantities'}
  directory: {type: string, pattern: ^/.+}
  strings:
    type: object
    additionalProperties: {type: string}
  quantities:
    type: object
    additionalProperties:
      type: [string, number]
  requirements:
    type: array
    items:
      type: object
      additionalProperties: false
      required: [key, operator]
      properties:
        key: {type: string}
        operator:
          enum: [In, NotIn, Exists, DoesNotExist, Gt, Lt]
        values:
          type: array
          items: {type: string}
  kindRow:
    type: object
    additionalProperties: false
    properties:
      driver: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'}
      needsController: {type: boolean}
      defaults: {type: object}
      privileged: {type: boolean}
      hostPaths: {$ref: '#/definitions/hostPaths'}
      deviceClasses: {$ref: '#/definitions/selections'}
      classicNames: {$ref: '#/definitions/selections'}
      kubeletPaths:
        type: object
        propertyNames: {$ref: '#/definitions/volumeName'}
        additionalProperties: {type: string, pattern: '^[^/]'}
      nodeLabel: {type: string, pattern: '^[-./_A-Za-z0-9]+$'}
      rules:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [apiGroups, resources, verbs]
          patternProperties:
            ^(apiGroups|resources|resourceNames|verbs)$: {type: array, items: {type: string}}
      whenSet:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [setting]
          properties:
            setting: {type: string, minLength: 1}
            boolean: {type: boolean}
            privileged: {type: boolean}
            hostPaths: {$ref: '#/definitions/hostPaths'}
            deviceClasses: {$ref: '#/definitions/selections'}
            classicNames: {$ref: '#/definitions/selections'}
  hostPaths:
    type: object
    propertyNames: {$ref: '#/definitions/volumeName'}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [path, type]
      properties:
        path: {type: string, pattern: ^/}
        type:
          enum: [Directory, DirectoryOrCreate, File]
        followsSetting: {type: string}
        writable: {type: boolean}
  volumeName: {maxLength: 58, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
  selections:
    type: object
    additionalProperties:
      type: object
      propertyNames: {pattern: '^[A-Za-z_][A-Za-z0-9_]*$'}
      additionalProperties: {type: string}

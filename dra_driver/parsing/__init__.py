"""Reading what people write: YAML files, and schemas whose errors name the fix."""

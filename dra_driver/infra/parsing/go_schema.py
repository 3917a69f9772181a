"""The base schema for config files that were written for a plugin in Go."""

from typing import Any

from pydantic import model_validator

from dra_driver.infra.parsing.schema import Schema


class GoSchema(Schema):
    """Reads keys as Go's encoding/json does, in any letter case. Null or "" leaves a key unset."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys_by_lowercase = {
            str(field.alias).lower(): field.alias for field in cls.model_fields.values()
        }
        normalized = {}
        for given_key, value in data.items():
            if (key := keys_by_lowercase.get(str(given_key).lower(), given_key)) in normalized:
                raise ValueError(f"{key} is given twice: keep one")
            normalized[key] = value
        unset = {key for key in keys_by_lowercase.values() if normalized.get(key) in (None, "")}
        return {key: value for key, value in normalized.items() if key not in unset}

"""Files that were written for a plugin in Go."""

from typing import Any

from pydantic import model_validator

from dra_driver.parsing.schema import Schema


class GoSchema(Schema):
    """Read as Go reads JSON: keys match in any case, and null or "" leaves a key unset."""

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {str(field.alias).lower(): field.alias for field in cls.model_fields.values()}
        folded = {}
        for written, value in data.items():
            if (key := known.get(str(written).lower(), written)) in folded:
                raise ValueError(f"{key} is given twice: keep one")
            folded[key] = value
        unset = {key for key in known.values() if folded.get(key) in (None, "")}
        return {key: value for key, value in folded.items() if key not in unset}

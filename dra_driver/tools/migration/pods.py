"""The parts of a pod spec that a migration reads. What else an object has is in `model_extra`."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from dra_driver.infra.schema import Integer, Schema

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class Part(Schema):
    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


class Reference(Part):
    name: str = ""
    key: str = ""
    optional: bool = False


class ValueSource(Part):
    config_map_key_ref: Reference | None = None


class Variable(Part):
    name: str
    value: str = ""
    value_from: ValueSource | None = None


class VariablesSource(Part):
    prefix: str = ""
    config_map_ref: Reference | None = None
    secret_ref: Reference | None = None


class Mount(Part):
    name: str
    mount_path: str
    sub_path: str = ""


class HostPath(Part):
    path: str


class KeyToPath(Part):
    key: str
    path: str


class ConfigMapVolume(Reference):
    items: tuple[KeyToPath, ...] = ()


class Volume(Part):
    name: str
    host_path: HostPath | None = None
    config_map: ConfigMapVolume | None = None


class SecurityContext(Part):
    se_linux_options: dict[Literal["user", "role", "type", "level"], str] | None = None


class Resources(Part):
    limits: dict[str, str | None] = Field(default_factory=dict)
    requests: dict[str, str | None] = Field(default_factory=dict)
    claims: tuple[Reference, ...] = ()


class Container(Part):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[VariablesSource, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    resources: Resources | None = None
    restart_policy: str = ""
    security_context: SecurityContext | None = None


class Requirement(Part):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


class SelectorTerm(Part):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Part):
    node_selector_terms: tuple[SelectorTerm, ...] = ()


class NodeAffinity(Part):
    required: NodeSelector | None = Field(
        None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Part):
    node_affinity: NodeAffinity | None = None


class Toleration(Schema):
    key: str | None = None
    operator: Literal["Exists", "Equal", ""] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", ""] | None = None
    toleration_seconds: Integer | None = None


class PodSpec(Part):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str | None] = Field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    priority_class_name: str = ""
    security_context: SecurityContext | None = None
    resource_claims: tuple[Reference, ...] = ()

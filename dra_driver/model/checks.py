"""What a process says of itself on /readyz and /status."""

from dataclasses import dataclass, replace

from dra_driver.model.devices import Trouble


@dataclass(frozen=True)
class Check:
    name: str
    detail: str
    ok: bool = True
    trouble: Trouble | None = None
    # On a DRA driver's check: how many unhealthy devices or slots it has, by their `kind`.
    unhealthy: dict[str, int] | None = None
    # What anyone may read in place of `detail`, if that has text that a kind or a holder supplied.
    public: str | None = None
    reason: str | None = None  # a `Reason`, as text because a newer agent may have others

    def for_anyone(self) -> "Check":
        detail = self.detail if self.public is None else self.public
        trouble = self.trouble and Trouble(self.trouble.cause, detail, self.trouble.rival)
        return replace(self, detail=detail, trouble=trouble)

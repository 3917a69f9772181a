"""Whether every claim's record can be read, and whether an undo is pending."""

import os

from dra_driver.agent.claims.records import NewerRecordError, Record, StoredClaim, stored_claims
from dra_driver.infra.state import DriverState
from dra_driver.model.errors import counted
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Verdict, broken, ok


async def check(context: CheckContext) -> list[Verdict]:
    kubelet_dir = context.node.config.agent.kubelet_dir
    try:
        os.listdir(DriverState(kubelet_dir).root)
    except (FileNotFoundError, NotADirectoryError):
        raise CannotTellError(f"no agent keeps its state in {kubelet_dir}") from None
    claims = list(stored_claims(kubelet_dir))
    found = [_judge(claim) for claim in claims if claim.fault]
    records = (claim.record for claim in claims if claim.record and claim.record.undo_error)
    found += map(_pending_undo, records)
    return found or [ok(f"{counted(len(claims), 'record')}, none set aside")]


def _judge(claim: StoredClaim) -> Verdict:
    if isinstance(claim.fault, NewerRecordError):
        message, _, fix = str(claim.fault).rpartition(": ")
        return broken(message, fix)
    return broken(
        f"{claim.fault}: the claim's devices stay held, and its CDI spec can't be rebuilt",
        f"delete the pod of the ResourceClaim with UID {claim.uid}, which removes the file",
    )


def _pending_undo(record: Record) -> Verdict:
    effect = ", and keeps its devices" if record.changes else ""
    return broken(
        f"claim {record.claim.ref} has a pending undo{effect}: {record.undo_error}",
        "remove the cause that this names; the agent tries again within seconds",
    )

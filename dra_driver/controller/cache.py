"""The controller's informer cache, which also works out which Domains each change affects."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from dra_driver.controller.membership import Membership
from dra_driver.controller.templates import TEMPLATES, StoredTemplate, WantedTemplate
from dra_driver.controller.views import (
    CLAIMS,
    DOMAINS,
    ClaimCheck,
    ClaimView,
    DomainView,
    PodView,
    UnparsedDomain,
)
from dra_driver.controller.work_queue import ObjectKey, WorkQueue
from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kube.api import Api
from dra_driver.kube.informer import Informer
from dra_driver.kube.resources import CLASSES, PODS

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class _Index(Generic[K, V]):
    def __init__(self) -> None:
        self._sets: dict[K, set[V]] = {}

    def __getitem__(self, key: K) -> set[V]:
        return self._sets.get(key, set())

    def add(self, key: K, value: V) -> None:
        self._sets.setdefault(key, set()).add(value)

    def discard(self, key: K, value: V) -> None:
        self[key].discard(value)
        if not self[key]:
            self._sets.pop(key, None)


class InformerCache:
    def __init__(self, api: Api, queue: WorkQueue, check: ClaimCheck) -> None:
        self.domains: dict[ObjectKey, DomainView] = {}
        self._queue, self._check = queue, check
        self._ended_members: set[str] = set()  # UIDs of ended pods that a status still lists.
        self.templates: dict[ObjectKey, StoredTemplate] = {}
        self._claims_by_domain = _Index[ObjectKey, ClaimView]()
        self._claims_by_pod = _Index[str, ClaimView]()
        self._domains_by_member = _Index[str, ObjectKey]()
        self._domains_by_template = _Index[ObjectKey, ObjectKey]()
        # There is only one leader, so its lists need not be spread out as the nodes' are.
        informer = partial(Informer[Any], api, max_relist_delay=1)
        self._pods: Informer[PodView] = informer(PODS, PodView.of, on_change=self._pod_changed)
        self.informers: dict[str, Informer[Any]] = {
            "pods": self._pods,
            "domains": informer(DOMAINS, self._view_of, on_change=self._domain_changed),
            "claims": informer(
                CLAIMS, ClaimView.of, labels=MEMBER_LABEL, on_change=self._claim_changed
            ),
            "templates": informer(TEMPLATES, StoredTemplate.of, on_change=self._template_changed),
            "classes": informer(CLASSES, lambda found: found.name, on_change=self._class_changed),
        }

    def missing_classes(self, wanted: WantedTemplate) -> frozenset[str]:
        return wanted.device_classes.difference(self.informers["classes"].objects.values())

    def live_pod(self, uid: str | None) -> PodView | None:
        pod = self._pods.objects.get(uid or "")
        return pod if pod and not pod.finished else None

    def has_seen_pod(self, uid: str) -> bool:
        """Return whether a member's pod is either in the cache or known to have ended."""
        return uid in self._pods.objects or uid in self._ended_members

    def note_pod_ended(self, uid: str) -> None:
        if self._domains_by_member[uid]:
            self._ended_members.add(uid)

    def candidate_pods(self, domain: DomainView) -> list[PodView]:
        """Return the live pods that have a claim for membership of this Domain."""
        return [
            pod
            for claim in self._claims_by_domain[domain.key]
            if (pod := self.live_pod(claim.pod_uid))
            and pod.namespace == domain.ref.namespace
            and _is_claim_for_domain(claim, pod, domain)
        ]

    def public_keys(self, domain: DomainView) -> dict[str, str]:
        """Return the keys that the members' claims have now, by the pod's UID."""
        claims = sorted(self._claims_by_domain[domain.key], key=lambda claim: claim.uid)
        return {one.pod_uid: one.public_key for one in claims if one.pod_uid and one.public_key}

    def members_without_keys(self, domain: DomainView, membership: Membership) -> list[str]:
        """Return the names of the running members whose taps should have a key by now."""
        if not domain.spec.has_network:
            return []
        with_taps = {one.pod_uid for one in self._claims_by_domain[domain.key] if one.has_tap}
        return [
            pod.name
            for member, pod in zip(membership.members, membership.pods, strict=True)
            if pod.running and pod.uid in with_taps and not member.public_key
        ]

    def _view_of(self, domain: UnparsedDomain) -> DomainView:
        last = self.informers["domains"].objects.get(domain.uid)
        return DomainView.of(domain, self._check, last)

    def _domain_changed(self, old: DomainView | None, new: DomainView | None) -> None:
        if old:
            del self.domains[old.key]
            if old.spec.template:
                self._domains_by_template.discard(old.spec.template.key, old.key)
        if new:
            self.domains[new.key] = new
            if new.spec.template:
                self._domains_by_template.add(new.spec.template.key, new.key)
        before, after = _member_uids(old), _member_uids(new)
        for key in {domain.key for domain in (old, new) if domain}:
            for uid in after - before:
                self._domains_by_member.add(uid, key)
            for uid in before - after:
                self._domains_by_member.discard(uid, key)
                if not self._domains_by_member[uid]:
                    self._ended_members.discard(uid)
            self._queue.add(key, urgent=before != after)

    def _claim_changed(self, old: ClaimView | None, new: ClaimView | None) -> None:
        if old:
            self._claims_by_domain.discard(old.domain, old)
            self._claims_by_pod.discard(old.pod_uid or "", old)
            self._queue.add(old.domain, urgent=True)
        if new:
            self._claims_by_domain.add(new.domain, new)
            self._claims_by_pod.add(new.pod_uid or "", new)
            self._queue.add(new.domain, urgent=True)

    def _pod_changed(self, old: PodView | None, new: PodView | None) -> None:
        if new:
            self._ended_members.discard(new.uid)
        elif old:
            self.note_pod_ended(old.uid)
        for uid in {pod.uid for pod in (old, new) if pod}:
            for key in self._domains_by_member[uid] | {
                claim.domain for claim in self._claims_by_pod[uid]
            }:
                self._queue.add(key, urgent=True)

    def _template_changed(self, old: StoredTemplate | None, new: StoredTemplate | None) -> None:
        if old:
            del self.templates[old.key]
        if new:
            self.templates[new.key] = new
        for key in {template.key for template in (old, new) if template}:
            for domain in self._domains_by_template[key]:
                self._queue.add(domain)

    def _class_changed(self, old: str | None, new: str | None) -> None:
        for domain in self.domains.values():
            if domain.spec.template and (old or new) in domain.spec.template.device_classes:
                self._queue.add(domain.key)


def _member_uids(domain: DomainView | None) -> set[str]:
    return {member.pod_uid for member in domain.status.members} if domain else set()


def _is_claim_for_domain(claim: ClaimView, pod: PodView, domain: DomainView) -> bool:
    """Return whether the claim is for this Domain, and not for an earlier one of the same name."""
    if claim.domain_uid:
        return claim.domain_uid == domain.ref.uid
    # A member gets its index before it starts. So if the claim is older than the Domain and its pod
    # has already started, it was prepared for an earlier Domain.
    return not (claim.created < domain.created and pod.prepared)

"""Says why a pod, a workload or a Domain is stuck.

`reading` fills a snapshot of the subject (`subjects`), and ordered tables of rules judge it. The
tables start in `rules`. A rule is a pure function of the snapshot, and has no other clock or API.
"""

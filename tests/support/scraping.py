"""Reads /metrics as Prometheus does."""

from prometheus_client.parser import text_string_to_metric_families


def samples(page):
    return [one for family in text_string_to_metric_families(page) for one in family.samples]

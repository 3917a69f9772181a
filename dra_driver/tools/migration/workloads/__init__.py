"""Workloads with classic limits, as workloads with claims."""

"""Keeps an exclusive kind on one route at a time, so that no device is handed out twice."""

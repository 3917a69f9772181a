"""Taps, artifacts, passed-through devices and real guests, with the kinds that they need on."""

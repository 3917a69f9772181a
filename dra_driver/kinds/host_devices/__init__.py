"""Devices that the config defines, by their paths or their USB ids."""

"""Prepare and Unprepare: records, CDI specs and cleanup."""

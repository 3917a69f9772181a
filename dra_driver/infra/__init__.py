"""Building blocks that know nothing of devices: API access, files, parsing, asyncio, metrics."""

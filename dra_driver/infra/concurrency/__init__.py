"""The few asyncio idioms that every loop here is built from."""

"""Pub/Sub's data API on asyncio: batched publishing, and streaming pulls whose leases are kept alive."""

"""The reader/writer lock. It holds no data."""

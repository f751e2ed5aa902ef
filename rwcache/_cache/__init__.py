"""A mapping under that lock: table, indexes, transactions, versions, loads, subscriptions."""

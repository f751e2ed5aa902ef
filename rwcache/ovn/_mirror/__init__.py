"""Any tables of an OVSDB database, as caches."""

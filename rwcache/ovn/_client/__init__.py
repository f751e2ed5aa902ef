"""How we talk to an OVSDB server: remotes, sockets, schemas and ovsdbapp connections."""

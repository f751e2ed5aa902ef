"""The agents of a Southbound database: what its rows say of them, their liveness, and pings."""

"""A private, real OVN in a temporary folder, for tests, benchmarks and trying things out."""

from rwcache.ovn.errors import SandboxError
from rwcache.ovn.sandbox._agents import SimulatedAgent
from rwcache.ovn.sandbox._chassis import ChassisChanges
from rwcache.ovn.sandbox._daemons import Daemon
from rwcache.ovn.sandbox._sandbox import Sandbox

__all__ = ["ChassisChanges", "Daemon", "Sandbox", "SandboxError", "SimulatedAgent"]

"""Runs Neutron's own tests, unmodified and from its installed package, against the drop-in.

python -m tests.neutron.upstream unit|functional
"""

import contextlib
import os
import sys
import unittest
from pathlib import Path

import rwcache.neutron
from benchmarks.shared.mariadb import private_mariadb
from rwcache.ovn.sandbox import _daemons, _programs

DRIVER = "plugins.ml2.drivers.ovn"
UNIT = [f"neutron.tests.unit.{DRIVER}.agent.test_neutron_agent"]
FUNCTIONAL = [
    f"neutron.tests.functional.{DRIVER}.mech_driver.ovsdb.test_ovsdb_monitor.TestAgentMonitor",
    f"neutron.tests.functional.{DRIVER}.mech_driver.test_mech_driver.TestAgentApi",
]


@contextlib.contextmanager
def private_ovn():
    """Neutron starts its own servers, but looks for them only where system packages put them."""
    from neutron.tests.functional import base

    folders = {str(Path(_programs.program(name)).parent) for name in ("ovsdb-server", "ovn-northd")}
    os.environ.update(_programs.environment(_programs.root()))
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ["PATH"]])
    schemas = str(Path(_programs.schema("ovn-sb")).parent)
    workspace = _daemons.Workspace()
    for name in ("OVS_RUNDIR", "OVN_RUNDIR", "OVS_LOGDIR", "OVN_LOGDIR"):
        os.environ[name] = str(workspace.path)
    try:
        base.TestOVNFunctionalBase._get_install_share_path = lambda self: schemas
        yield
    finally:
        workspace.close()


def main(which):
    os.environ.update(OS_TEST_DBAPI_ADMIN_CONNECTION="sqlite://", OS_FAIL_ON_MISSING_DEPS="1")
    os.environ.setdefault("OS_TEST_TIMEOUT", "300")
    with contextlib.ExitStack() as stack:
        if which == "functional":
            mariadb = stack.enter_context(private_mariadb())
            os.environ["OS_TEST_DBAPI_ADMIN_CONNECTION"] = f"{mariadb};sqlite://"
            stack.enter_context(private_ovn())
        names = {"unit": UNIT, "functional": FUNCTIONAL}[which]
        suite = unittest.defaultTestLoader.loadTestsFromNames(names)
        rwcache.neutron.install()
        result = unittest.TextTestRunner(verbosity=2).run(suite)
    # Neutron skips one unit test of its own accord. A skipped functional test proves nothing.
    complete = result.testsRun > 0 and (which == "unit" or not result.skipped)
    return 0 if result.wasSuccessful() and complete else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

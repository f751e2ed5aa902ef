"""Runs pytest with every thread a green one: python -m tests.green {eventlet,gevent} ARGUMENTS

For a stress test of over two minutes, add: -o faulthandler_timeout=0
"""

import sys
import warnings

if __name__ == "__main__":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if sys.argv.pop(1) == "gevent":
            from gevent import monkey

            monkey.patch_all()
        else:
            import eventlet

            eventlet.monkey_patch()
    import pytest

    # pytest-timeout cannot end a test whose green threads spin; this watchdog is a real thread.
    watchdog = ["-o", "faulthandler_timeout=150", "-o", "faulthandler_exit_on_timeout=true"]
    sys.exit(pytest.main([*watchdog, *sys.argv[1:]]))

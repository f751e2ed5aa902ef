"""Runs pytest with every thread a green one: python -m tests.green ARGUMENTS"""

import sys
import warnings

if __name__ == "__main__":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import eventlet

        eventlet.monkey_patch()
    import pytest

    sys.exit(pytest.main(sys.argv[1:]))

"""All that we use of Neutron's private attributes.

Neutron has no public way to ask which class a singleton makes or whether it has made it yet, to
give it an instance, or to ask whether the driver's connections can be used without waiting.
"""

import gc
from typing import Any


def class_of(singleton: object) -> type | None:
    """Return the class behind a SingletonDecorator, or None if this is not one."""
    return getattr(singleton, "_klass", None)


def is_in_use(singleton: Any) -> bool:
    if singleton._klass in singleton._singleton_instances:
        gc.collect()  # the instance is held weakly, and may be mere garbage
    return singleton._klass in singleton._singleton_instances


def adopt(singleton: Any, instance: object) -> None:
    """Make the singleton return this instance, for as long as that lives."""
    singleton._singleton_instances[singleton._klass] = instance


def has_connected(driver: object) -> bool:
    """Until it has, reading the driver's `sb_ovn` blocks."""
    connected = getattr(driver, "_post_fork_event", None)
    return connected is None or connected.is_set()

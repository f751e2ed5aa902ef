"""A drop-in for Neutron's AgentCache. Only this package imports Neutron."""

import logging

from rwcache.neutron._check import UnsupportedNeutronError, stock_module

__all__ = ["UnsupportedNeutronError", "install"]

LOG = logging.getLogger("rwcache.neutron")


def install() -> None:
    """Replace Neutron's AgentCache, before the mechanism driver makes one. Idempotent.

    Raises UnsupportedNeutronError, and changes nothing, if this Neutron is not one that we know.
    """
    module = stock_module()
    if module is None:
        return
    from neutron.common import utils

    from rwcache.neutron._cache import AgentCache

    vars(module)["AgentCache"] = utils.SingletonDecorator(AgentCache)
    LOG.info("rwcache has replaced the OVN AgentCache")

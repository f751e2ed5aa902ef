"""A drop-in for Neutron's AgentCache. Only this package imports Neutron."""

from rwcache.neutron._check import LOG, UnsupportedNeutronError, stock_module

__all__ = ["UnsupportedNeutronError", "install"]


def install() -> None:
    """Replace Neutron's AgentCache, before the mechanism driver makes one. Idempotent.

    Raises UnsupportedNeutronError, and changes nothing, if this Neutron is not one that we know.
    """
    module = stock_module()
    if module is None:
        return
    from neutron.common import utils

    from rwcache.neutron._cache import make_cache
    from rwcache.ovn import OvnError
    from rwcache.ovn._client.python_ovs import names

    try:
        names.check(names.FOR_ANY_IDL)
    except OvnError as error:
        raise UnsupportedNeutronError(str(error)) from error
    vars(module)["AgentCache"] = utils.SingletonDecorator(make_cache)
    LOG.info("rwcache has replaced the OVN AgentCache")

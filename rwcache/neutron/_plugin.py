"""The `rwcache` service plug-in. Neutron loads it before its workers fork."""

from neutron_lib.services import base

from rwcache.neutron import install


class Plugin(base.ServicePluginBase):
    def __init__(self) -> None:
        super().__init__()
        install()

    @classmethod
    def get_plugin_type(cls) -> str:
        return "rwcache"

    def get_plugin_description(self) -> str:
        return "Replaces the OVN agent cache with rwcache's indexed one"

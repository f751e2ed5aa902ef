"""The `rwcache` service plug-in. Neutron loads it before its workers fork."""

from neutron_lib.services import base

from rwcache.neutron import install
from rwcache.neutron._check import report_stock


class Plugin(base.ServicePluginBase):
    def __init__(self) -> None:
        super().__init__()
        try:
            install()
        except Exception as error:
            report_stock(error)

    @classmethod
    def get_plugin_type(cls) -> str:
        return "rwcache"

    def get_plugin_description(self) -> str:
        return "Replaces the OVN agent cache with rwcache's indexed one"

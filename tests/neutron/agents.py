"""Neutron's own Python agents, with their real IDLs and events but no switch or namespaces."""

import contextlib
import itertools
import secrets
import uuid

from neutron.agent.ovn.agent import ovn_neutron_agent
from neutron.agent.ovn.extensions import extension_manager
from neutron.agent.ovn.metadata import agent as metadata
from neutron.agent.ovn.metadata import ovsdb as metadata_ovsdb
from neutron.conf.agent.database import agents_db
from neutron.conf.plugins.ml2.drivers.ovn import ovn_conf
from oslo_config import cfg

from tests.support import PATIENCE


class Agents:
    """Starts agents, which each take `delays` in turn for their answers, in place of chance."""

    def __init__(self, lab, monkeypatch):
        cfg.CONF([], default_config_files=[], default_config_dirs=[])
        ovn_conf.register_opts()
        agents_db.register_db_agents_opts()
        cfg.CONF.set_override("ovn_sb_connection", lab.sb, "ovn")
        self.delays = itertools.repeat(0)
        monkeypatch.setattr(secrets.SystemRandom, "randint", lambda *_: next(self.delays))
        monkeypatch.setattr(metadata.MetadataAgent, "sync", lambda self: None)
        monkeypatch.setattr(metadata.external_process, "ProcessMonitor", lambda **_: None)
        self._running = {}

    def start_metadata(self, chassis):
        """Return its id."""
        agent = metadata.MetadataAgent(cfg.CONF)
        agent._chassis, agent._chassis_id = chassis, uuid.uuid4()
        events = (metadata.SbGlobalUpdateEvent(agent), metadata.ChassisPrivateCreateEvent(agent))
        tables = ("SB_Global", "Chassis", "Chassis_Private")
        agent.sb_idl = metadata_ovsdb.MetadataAgentOvnSbIdl(chassis, events, tables).start()
        agent._post_fork_event.set()
        agent.register_metadata_agent()
        agent._update_metadata_sb_cfg_key()
        return self._keep(agent, "metadata_agent")

    def start_neutron(self, chassis):
        """Return its id."""
        agent = ovn_neutron_agent.OVNNeutronAgent(cfg.CONF)
        agent._chassis, agent._chassis_id = chassis, uuid.uuid4()
        agent.ext_manager, agent.ext_manager_api = [], extension_manager.OVNAgentExtensionAPI()
        agent.ext_manager_api.sb_idl = agent._load_sb_idl()
        agent.register_ovn_agent()
        agent.update_neutron_sb_cfg_key()
        return self._keep(agent, "ovn_agent")

    def kill(self, agent_id):
        link = self._running.pop(agent_id)
        link.idl.notify_handler.shutdown()
        link.stop(PATIENCE)

    def close(self):
        with contextlib.ExitStack() as stack:
            stack.callback(cfg.CONF.clear_override, "ovn_sb_connection", "ovn")
            for agent_id in list(self._running):
                stack.callback(self.kill, agent_id)

    def _keep(self, agent, role):
        agent_id = str(uuid.uuid5(agent.chassis_id, role))
        self._running[agent_id] = agent.sb_idl.ovsdb_connection
        return agent_id

# Prometheus rules for `rwcache exporter`, scraped as the job "rwcache". They need Prometheus 2.42.
#
# Targets whose labels differ only in `instance` and `pod` watch one deployment, and page once
# between them. Any other label, such as `region`, sets deployments apart.
#
# `for: 70s` takes two scrapes even if they are a minute apart. While no exporter can tell,
# an alert about the monitoring pages instead, and `keep_firing_for` holds a page until it does.
groups:
  - name: rwcache
    interval: 10s
    rules:
      # The exporters whose news is fresh. One that hears no pings while another does is cut off.
      - record: ovn:exporter_current
        expr: |
          rwcache_feed_connected == 1
          and rwcache_hosts_age_seconds < 120
          unless rwcache_feed_stale_seconds > 60
          unless (
            changes(ovn_nb_cfg[5m]) == 0
            and ignoring (instance, pod) (changes(ovn_nb_cfg[5m]) > 0 and rwcache_feed_connected == 1)
          )

      - record: ovn:exporters_up
        expr: sum without (instance, pod) (up{job="rwcache"})

      # 1 or 0 for each deployment: does an exporter answer? One that has lost its targets has 0,
      # unless there are as many deployments as usual, since then only a label has changed.
      - record: ovn:answering
        expr: |
          ovn:exporters_up > bool 0
          or 0 * last_over_time(ovn:exporters_up[1d])
            unless on () count(ovn:exporters_up) >= quantile_over_time(0.9, count(ovn:exporters_up)[1d:1m])
          or on () 0 * absent(up{job="rwcache"})

      # 1 or 0 for each deployment: has an exporter fresh news?
      - record: ovn:in_sight
        expr: max without (instance, pod) (ovn:exporter_current) or 0 * ovn:answering

      # Hosts and routers

      - alert: OvnAgentDown
        expr: |
          group without (instance, pod, kind) (
            ovn_host_trouble{kind=~"stranded|agent"} and ignoring (host, kind) ovn:exporter_current
          )
        for: 70s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations: &host
          # The words are looked up, because as a label each new count would be a new page.
          summary: &summary >-
            {{ $labels.host }}
            {{ $same := "" }}{{ range $name, $value := $labels -}}
            {{ $same = printf "%s%s=%q," $same $name $value }}{{ end -}}
            {{ with printf "topk(1, ovn_host_report_timestamp_seconds{%s})" $same | query -}}
            {{ . | first | label "summary" }}{{ else }}is in trouble{{ end }}
          description: >-
            To see why, and what depends on it, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      - alert: OvnAgentDown
        expr: |
          group without (instance, pod, kind) (
            ovn_host_trouble{kind="down"} and ignoring (host, kind) ovn:exporter_current
          )
        for: 70s
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations: *host

      - alert: OvnRouterUnserved
        expr: max without (instance, pod) (ovn_routers_unserved and ovn:exporter_current) > 0
        for: 70s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            No chassis holds the gateway of {{ $value }} router{{ if gt $value 1.0 }}s{{ end }}
          description: >-
            Start a gateway that has the external network, or schedule the routers on one. To see
            which they are, run: rwcache check --verbose

      # No page, since a VM that has been off since its host's reboot looks the same.
      - alert: OvnPortsDropped
        expr: |
          group without (instance, pod, kind) (
            ovn_host_trouble{kind="dropped"} and ignoring (host, kind) ovn:exporter_current
          )
        for: 2m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: *summary
          description: >-
            They are cut off, unless their VMs have been off since a reboot. To list them, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      - alert: OvnExternalPortUnmapped
        expr: |
          group without (instance, pod, kind) (
            ovn_host_trouble{kind="unmapped"} and ignoring (host, kind) ovn:exporter_current
          )
        for: 2m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: *summary
          description: >-
            Add the network to its ovn-bridge-mappings. To see which network, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      - alert: OvnExternalPortUnserved
        expr: max without (instance, pod) (ovn_external_ports_unserved and ovn:exporter_current) > 0
        for: 2m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: No chassis holds {{ $value }} external port{{ if gt $value 1.0 }}s{{ end }}
          description: >-
            Add a gateway that has the network to the HA chassis group. To see which ports, run:
            rwcache check --verbose

      - alert: OvnAgentGone
        expr: |
          group without (instance, pod, kind) (
            ovn_host_trouble{kind="gone"} and ignoring (host, kind) ovn:exporter_current
          )
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has no chassis"
          description: >-
            Nothing that runs is known to depend on it. If it is retired, remove any ports that
            still ask for it, and run:
            rwcache delete -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      # The control plane

      - alert: OvnNorthboundLost
        expr: max without (instance, pod) (rwcache_northbound_connected and ovn:exporter_current) == 0
        for: 70s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: No exporter can reach OVN's Northbound database
          description: >-
            Nobody can ping, so a host that dies now stays up. For the cause, run:
            rwcache check --ping

      # The count of pings tells this from networks that were deleted on purpose.
      - alert: OvnNorthboundRebuilt
        expr: |
          max without (instance, pod) (ovn_datapaths and ovn:exporter_current)
            < max without (instance, pod) (max_over_time(ovn_datapaths[1d])) / 2
          and resets(max without (instance, pod) (ovn_nb_cfg and ovn:exporter_current)[1d:1m]) > 0
        for: 70s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: OVN's Northbound database has lost most of its switches and routers
          description: >-
            Restore it, or have the cloud's manager write it again. To see what a host still has,
            run: rwcache show HOST

      # A failover can lose the last ping or two, but no more.
      - alert: OvnNorthboundRebuilt
        expr: |
          max without (instance, pod) (max_over_time(ovn_nb_cfg[1h]))
            > max without (instance, pod) (ovn_nb_cfg and ovn:exporter_current) + 2
        for: 70s
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: OVN's count of pings has fallen from {{ printf "%.0f" $value }}
          description: >-
            The Northbound database has been restored or emptied, so ports and routers may be
            missing. To see what a host still has, run: rwcache show HOST

      # An exporter forgets the wait when it restarts, so the count of pings is asked as well.
      - alert: OvnNorthdBehind
        expr: |
          min without (instance, pod) (ovn_northd_wait_seconds and ovn:exporter_current) > 60
          or (
            min without (instance, pod) (ovn_northd_pings_behind and ovn:exporter_current) > 0
            and max without (instance, pod) (changes(ovn_nb_cfg[3m])) == 0
          )
        for: 70s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: ovn-northd is behind
          description: >-
            Changes do not reach the Southbound database. Is ovn-northd running, and is that
            database writable? To see how far behind it is, run: rwcache check --ping

      - alert: OvnAnswersOff
        expr: max without (instance, pod) (ovn_answers_off and ovn:exporter_current) == 1
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: OVN's controllers do not answer pings, so a host that dies is not noticed
          description: >-
            Remove options:enable_chassis_nb_cfg_update=false from NB_Global. To confirm it, run:
            rwcache check

      # The last three lines leave out the causes that have alerts of their own.
      - alert: OvnNoRecentPing
        expr: |
          max without (instance, pod) (changes(ovn_nb_cfg[5m]) and ovn:exporter_current) == 0
          unless max without (instance, pod) (rwcache_northbound_connected) == 0
          unless max without (instance, pod) (ovn_northd_pings_behind) > 0
          unless max without (instance, pod) (ovn_answers_off) == 1
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: No ping has reached the OVN agents lately
          description: >-
            A dead agent may still show as up. Give the exporter --nb, and not --no-ping. To try a
            ping, run: rwcache ping --wait

      # The monitoring itself. The alerts above need 70 s of news without a break, so the next three
      # count every 80 s that has one. A scrape that fails again and again is the exporter's fault.

      - alert: OvnExporterDown
        expr: |
          min_over_time(ovn:in_sight[80s]) == 0
          and (ovn:answering == 0 or changes(ovn:answering[10m]) > 2)
        for: 2m30s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: No rwcache exporter answers steadily, or Prometheus has none as a target
          description: "Trouble may go unnoticed meanwhile. To look yourself, run: rwcache check"

      - alert: OvnDatabaseLost
        expr: |
          min_over_time(ovn:in_sight[80s]) == 0
          unless (ovn:answering == 0 or changes(ovn:answering[10m]) > 2)
        for: 2m30s
        keep_firing_for: 4m
        labels:
          severity: critical
        annotations:
          summary: No exporter can follow OVN's Southbound database
          description: "Trouble may go unnoticed meanwhile. For the cause, run: rwcache check"

      # Faults that take turns keep resetting the clocks of those two. This one's runs on, and is a
      # little shorter than the time for which a page is held.
      - alert: OvnOutOfSight
        expr: |
          min_over_time(ovn:in_sight[80s]) == 0
          unless ignoring (alertname, alertstate, severity)
            ALERTS{alertname=~"OvnExporterDown|OvnDatabaseLost", alertstate="firing"}
        for: 4m50s
        keep_firing_for: 4m
        labels:
          severity: critical
        annotations:
          summary: The exporter and its connection to OVN's Southbound database fail by turns
          description: "Trouble may go unnoticed meanwhile. To look yourself, run: rwcache check"

      - alert: OvnExporterDegraded
        expr: |
          up{job="rwcache"}
          unless (ovn:exporter_current unless rwcache_northbound_connected == 0)
          and ignoring (instance, pod) (ovn:exporter_current unless rwcache_northbound_connected == 0)
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: The exporter at {{ $labels.instance }} is down or has lost sight of OVN
          description: "Another exporter covers for it. On its host, run: rwcache check --ping"

      # Prometheus renames a label of the exporter's to `exported_...` if the target has it too.
      - alert: OvnLabelClash
        expr: |
          group without (instance, pod, host, kind) (
            up and on (job, instance) (
              ovn_agent_up{exported_host!=""}
              or ovn_host_trouble{exported_host!=""}
              or ovn_host_trouble{exported_kind!=""}
            )
          )
        for: 70s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: The exporter's target has a label `host` or `kind`, so no alert about a host can fire
          description: >-
            Take that label off the target in Prometheus's configuration. To look at the hosts
            meanwhile, run: rwcache check

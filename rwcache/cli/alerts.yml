# Prometheus rules for `rwcache exporter`, scraped as the job "rwcache".
#
# Targets whose labels differ only in `instance` and `pod` watch one deployment, and page once
# between them. Any other label, such as `region`, sets deployments apart.
#
# Every alert about OVN follows one rule: it holds while the trouble was there the last time that
# any exporter could tell. So it ends only on good news, and no fault of an exporter starts its
# clock anew. `for: 70s` takes two scrapes even if they are a minute apart.
groups:
  - name: rwcache
    interval: 10s
    rules:
      # Who can tell. Series whose names end in `_at` have the present time as their value.

      - record: ovn:exporters_up
        expr: sum without (instance, pod) (up{job="rwcache"})

      - record: ovn:exporter_current
        expr: >
          rwcache_feed_connected == 1
          and rwcache_hosts_age_seconds < 120
          unless rwcache_feed_stale_seconds > 60

      # An exporter that hears no pings while another does is on a server that has been cut off.
      - record: ovn:exporter_hears_pings
        expr: ovn:exporter_current and changes(ovn_nb_cfg[5m]) > 0

      - record: ovn:exporter_believed
        expr: ovn:exporter_hears_pings or ignoring (instance, pod) ovn:exporter_current

      - record: ovn:in_sight_at
        expr: max without (instance, pod) (ovn:exporter_believed) * time()

      - record: ovn:scraped_at
        expr: group without (instance, pod) (rwcache_feed_connected) * time()

      # What they tell

      - record: ovn:host_trouble
        expr: >
          max without (instance, pod) (
            ovn_host_trouble and ignoring (host, kind) ovn:exporter_believed
          )

      # A new exporter knows a gateway that has gone only by its chassis's name. This gives it its
      # host's name back, so that the page stays the same one.
      - record: ovn:trouble_at
        expr: >
          time() * group without (id) (
            label_replace(ovn:host_trouble, "id", "$1", "host", "(.*)")
              * ignoring (host, kind) group_left (host) topk without (host) (
                1, group without (instance, pod, type) (last_over_time(ovn_agent_up{type="gateway"}[1d]))
              )
            or ignoring (host) label_replace(ovn:host_trouble, "id", "$1", "host", "(.*)")
          )

      - record: ovn:trouble_at
        labels: {kind: northbound}
        expr: >
          ovn:in_sight_at
          and max without (instance, pod) (rwcache_northbound_connected and ovn:exporter_believed) == 0

      - record: ovn:trouble_at
        labels: {kind: northd}
        expr: >
          ovn:in_sight_at
          and min without (instance, pod) (ovn_northd_pings_behind and ovn:exporter_believed) > 0

      - record: ovn:trouble_at
        labels: {kind: answers_off}
        expr: >
          ovn:in_sight_at
          and max without (instance, pod) (ovn_answers_off and ovn:exporter_believed) == 1

      - record: ovn:trouble_at
        labels: {kind: no_pings}
        expr: >
          ovn:in_sight_at
          unless ignoring (instance, pod) ovn:exporter_hears_pings
          unless ignoring (kind) ovn:trouble_at{kind=~"northbound|northd|answers_off"}

      # A failover can lose the last ping or two, but no more.
      - record: ovn:count_fallen_at
        expr: >
          ovn:in_sight_at
          and max without (instance, pod) (ovn_nb_cfg) + 2
            < max without (instance, pod) (max_over_time(ovn_nb_cfg[1h]))

      # The count recovers by itself, so the trouble lasts while most switches and routers are gone.
      - record: ovn:trouble_at
        labels: {kind: rebuilt}
        expr: >
          ovn:count_fallen_at
          or ovn:in_sight_at
            and last_over_time(ovn:count_fallen_at[1w])
            and max without (instance, pod) (ovn_datapaths) * 2
              < max without (instance, pod) (max_over_time(ovn_datapaths[1w]))

      - record: ovn:southbound_lost_at
        labels: {kind: southbound}
        expr: ovn:scraped_at unless ovn:in_sight_at

      # What is so now, or was when anybody could last tell. That is held for a day at most, only
      # while the deployment has a target, and only if more than one scrape has shown it.

      - record: ovn:trouble
        expr: >
          ovn:trouble_at or ovn:southbound_lost_at
          or (
            (
              last_over_time(ovn:trouble_at[1d])
                == ignoring (host, kind) group_left last_over_time(ovn:in_sight_at[1d])
              and count_over_time(ovn:trouble_at[1d]) > 7
            or
              last_over_time(ovn:southbound_lost_at[1d])
                == ignoring (kind) group_left last_over_time(ovn:scraped_at[1d])
              and count_over_time(ovn:southbound_lost_at[1d]) > 7
            )
            and ignoring (host, kind) last_over_time(ovn:exporters_up[3m])
          )

      # Hosts

      - alert: OvnAgentDown
        expr: group without (kind) (ovn:trouble{kind=~"stranded|agent"})
        for: 70s
        labels:
          severity: critical
        annotations: &host
          summary: &summary >-
            {{ $labels.host }}
            {{ $same := "" }}{{ range $name, $value := $labels -}}
            {{ $same = printf "%s%s=%q," $same $name $value }}{{ end -}}
            {{ with printf "topk(1, last_over_time(ovn_host_report_timestamp_seconds{%s}[1d]))" $same | query -}}
            {{ . | first | label "summary" }}{{ else }}is in trouble{{ end }}
          description: >-
            To see why, and what depends on it, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      - alert: OvnAgentDown
        expr: group without (kind) (ovn:trouble{kind="down"})
        for: 70s
        labels:
          severity: warning
        annotations: *host

      # No page, since a VM that has been off since its host's reboot looks the same.
      - alert: OvnPortsDropped
        expr: group without (kind) (ovn:trouble{kind="dropped"})
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: *summary
          description: >-
            They are cut off, unless their VMs have been off since a reboot. To list them, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      - alert: OvnAgentGone
        expr: group without (kind) (ovn:trouble{kind="gone"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has no chassis"
          description: >-
            Nothing that was running depends on it. If it is retired, remove any ports that still
            ask for it, and run:
            rwcache delete -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      # A controller's restart wipes the record of a dead Python agent from the database. The
      # exporter remembers it, and this stands in for an exporter that has been restarted since.
      - alert: OvnAgentGone
        expr: >
          max without (kind) (last_over_time(ovn:trouble_at{kind="agent"}[1d]))
            < ignoring (host) group_left min without (instance, pod) (process_start_time_seconds{job="rwcache"})
          and ignoring (id, type, instance, pod) ovn_agent_up{type=~"controller|gateway"}
          unless ignoring (id, type, instance, pod) ovn_agent_up{type!~"controller|gateway"}
        labels:
          severity: warning
        annotations:
          summary: An agent on {{ $labels.host }} was down, and has not registered again
          description: >-
            To see which agents it has now, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      # The control plane

      - alert: OvnDatabaseLost
        expr: group without (kind) (ovn:trouble{kind="southbound"})
        for: 70s
        labels:
          severity: critical
        annotations:
          summary: No exporter can follow OVN's Southbound database
          description: "Nothing is known of the agents meanwhile. For the cause, run: rwcache check"

      - alert: OvnNorthboundLost
        expr: group without (kind) (ovn:trouble{kind="northbound"})
        for: 70s
        labels:
          severity: critical
        annotations:
          summary: No exporter can reach OVN's Northbound database
          description: >-
            Nobody can ping, so a host that dies now stays up. For the cause, run:
            rwcache check --ping

      - alert: OvnNorthboundRebuilt
        expr: group without (kind) (ovn:trouble{kind="rebuilt"})
        for: 70s
        labels:
          severity: critical
        annotations:
          summary: OVN's Northbound database has been emptied or restored
          description: >-
            The count of pings has fallen, so ports and routers may be missing until the cloud's
            manager has written them again. To see what a host still has, run: rwcache show HOST

      # A Southbound database that is failing holds ovn-northd up before we find it lost. An
      # exporter that is only loading lacks it for less than a minute.
      - alert: OvnNorthdBehind
        expr: >
          group without (kind) (
            ovn:trouble{kind="northd"}
            unless ignoring (kind) (ovn:southbound_lost_at and ovn:southbound_lost_at offset 1m)
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: ovn-northd is behind
          description: >-
            Changes do not reach the Southbound database. Is ovn-northd running, and is that
            database writable? To see how far behind it is, run: rwcache check --ping

      - alert: OvnAnswersOff
        expr: group without (kind) (ovn:trouble{kind="answers_off"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: OVN's controllers do not answer pings, so a host that dies is not noticed
          description: >-
            NB_Global has options:enable_chassis_nb_cfg_update=false. To confirm it, run:
            rwcache check

      - alert: OvnNoRecentPing
        expr: group without (kind) (ovn:trouble{kind="no_pings"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No ping has reached the OVN agents lately
          description: >-
            A dead agent may still show as up. Can the exporter ping? To try a ping, run:
            rwcache ping --wait

      # The exporters

      - record: ovn:deployments
        expr: count by (job) (ovn:exporters_up)

      # A target that has only changed its labels leaves as many deployments as there were.
      - alert: OvnExporterDown
        expr: >
          group without () (
            ovn:exporters_up == 0
            or absent(up{job="rwcache"})
            or (
              last_over_time(ovn:exporters_up[1d]) unless ovn:exporters_up
              and on (job) ovn:deployments < quantile_over_time(0.5, ovn:deployments[1d])
            )
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No rwcache exporter answers, or Prometheus has none as a target
          description: "No new trouble is noticed meanwhile. To look yourself, run: rwcache check"

      - record: ovn:exporter_healthy
        expr: ovn:exporter_hears_pings unless rwcache_northbound_connected == 0

      - alert: OvnExporterDegraded
        expr: >
          up{job="rwcache"} unless ovn:exporter_healthy
          and ignoring (instance, pod) ovn:exporter_healthy
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The exporter at {{ $labels.instance }} is down or has lost sight of OVN
          description: "Another exporter covers for it. On its host, run: rwcache check --ping"

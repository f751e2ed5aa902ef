"""What depends on each host, which hosts are in trouble, and what may be deleted.

`inventory` and `fetch` make plain `records`, which `impact` and `judgment` judge without a server.
The command and the collector ask an `Admin`.
"""

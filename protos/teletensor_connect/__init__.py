"""How teletensor's client and server reach each other. Nothing here is public.

Where a server is             `addresses`, `sockets`
Opening a connection          `channels`, over `dialing`; `ssh`; `rings`, on one machine
Filling it                    `flow_control`, `link_speed`
Whom to trust                 `trust`, `pem`
Why it failed                 `diagnosis`
What people are shown         `formatting`
"""

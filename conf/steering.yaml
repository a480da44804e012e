# What a policy of `fedquic steer` may leave out.
trunks_keep_addresses: false  # true: a running flow may change its route
mark_replies: false           # true: packets from the server get the mark too, as at the far end
confidence: 0.9               # how sure of a trunk the model must be, without a break...
steady_packets: 5             # ...over so many packets, before a flow's first decision
steady_windows: 5             # ...and over so many windows, before any later move

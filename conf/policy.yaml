# An example policy for `fedquic steer`. The DSCPs follow the service classes of RFC 4594.

default: terrestrial  # carries, untouched, every flow that is undecided or not listed below

# A flow is already running when it is judged. Set this to true only if it keeps its addresses on
# every trunk (tunnels to one hub, or no NAT): then it gets the trunk's mark, and moves.
# With false, it gets the trunk's DSCP and keeps its route.
trunks_keep_addresses: false

trunks:
  terrestrial:
    mark: 1
    dscp: AF21  # low-latency data: someone is waiting for the answer
    classes: [google-doc, google-search, chat, web]
  aerial:
    mark: 2
    dscp: AF31  # multimedia streaming: buffered, so some delay does no harm
    classes: [youtube, google-music, netflix, spotify, video, music]
  satellite:
    mark: 3
    dscp: AF11  # high-throughput data: capacity matters, and delay does not
    classes: [google-drive, upload]

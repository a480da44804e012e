# The data has no handshakes, so any naming is simulated.
name: ucdavis
named_share: 0.0

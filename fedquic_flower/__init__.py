"""Federated estimation of QUIC and service shares from packet sizes and times."""

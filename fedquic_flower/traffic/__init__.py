"""Packets in: captures, tables, flows, handshakes, synthetic traffic and mixing."""

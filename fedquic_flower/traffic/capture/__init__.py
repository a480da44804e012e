"""From a capture's bytes to packets: stream -> records -> headers -> flows -> server names."""

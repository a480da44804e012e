"""What a gateway does, what the server does, their messages and the Flower strategy."""

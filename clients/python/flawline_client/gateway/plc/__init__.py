"""The protocols in which a PLC can speak the handshake. Each only translates `Command` and `Status`."""

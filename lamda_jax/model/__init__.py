"""The one decoder: its config, layers, attention, head and sharding rules."""

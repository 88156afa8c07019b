"""HTTP and WebSocket: thin views over the answers."""

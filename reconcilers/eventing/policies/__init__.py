"""EventPolicies: who may send to a Broker. The data plane watches and enforces them itself."""

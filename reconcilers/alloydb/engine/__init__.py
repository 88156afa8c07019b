"""The passes that all kinds share. They ask an adapter, and never which kind it is."""

pytest_plugins = ["controlplane.sandbox.fixtures"]

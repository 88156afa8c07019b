#!/usr/bin/env python
"""Run a Pilothouse command from a checkout. Installed from the wheel, it is `pilothouse`."""

from controlplane.cli import main

if __name__ == "__main__":
    main()

"""An emulator of the AlloyDB Admin API (v1beta). It shares no table with the controllers that it tests."""

from controlplane.sandbox.alloydb.service import AlloyDBEmulator

__all__ = ["AlloyDBEmulator"]

"""The `teletensor.v1` messages and service. `make stubs` generates the modules here."""

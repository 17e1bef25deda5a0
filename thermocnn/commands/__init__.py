"""The parts of the CLI commands that the Python API lacks: sweeps, terminal output and process-wide settings."""

"""Files, text, the terminal, devices and process settings."""

"""Networks, and the Lightning modules that train them. Nothing is re-exported, so a network imports no Lightning."""

"""Where runs happen: on this machine, or on the hosts of a Ray cluster."""

"""These modules let a sandbox reach the hosts that its policy allows."""

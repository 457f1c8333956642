"""A small Flower app with an attacker."""

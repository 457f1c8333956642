"""The audit: a search for the attack that harms a defense most. It knows no defense by name."""

"""The marks that a backdoor teaches a model to obey."""

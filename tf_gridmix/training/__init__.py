"""The training configuration, the method registry and the trainer."""

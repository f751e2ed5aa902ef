"""Single operations and busy readers, each as a ratio to a rival."""

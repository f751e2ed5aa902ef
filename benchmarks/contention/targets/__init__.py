"""Every speed and memory target, beside what was measured."""

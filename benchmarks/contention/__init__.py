"""Lock or copy? Readers of a table of agents, against the writers that keep it current."""

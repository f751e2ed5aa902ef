"""The results of a contention run, for people: in a terminal, as plots and as a page."""

"""The reader/writer lock. It holds no data."""

from rwcache._form import choose_form

choose_form(__path__)

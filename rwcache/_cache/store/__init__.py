"""The data, and how it is read, changed and undone. It knows nothing of watches or loads."""

from rwcache._form import choose_form

choose_form(__path__)

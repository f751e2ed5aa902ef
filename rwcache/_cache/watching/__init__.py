"""Following commits: watches, subscriptions and waits."""

from rwcache._form import choose_form

choose_form(__path__)

"""Making a race happen, where it would otherwise take luck."""


def just_before(monkeypatch, owner, name, act):
    """Do `act` before the next call of `owner.name`, and return a list that gets its result."""
    original, results = getattr(owner, name), []

    def overtaken(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        results.append(act())
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, overtaken)
    return results

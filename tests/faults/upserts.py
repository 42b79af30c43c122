"""An upsert table whose changes come from files and over HTTP, with replays of earlier changes."""

import json

_SETTINGS = """
[tables.orders]
source = "{source}"
person = "card"
time = "at"
id = "order_id"
mode = "upsert"

[tables.orders.columns]
order_id = {{ type = "int", action = "keep" }}
card = {{ type = "text", pii = "CARD", action = "pseudonym" }}
at = {{ type = "timestamp" }}
version = {{ type = "int", action = "keep" }}
"""
_ORDER_COUNT = 16


class OrderChanges:
    """A change's index in `changes` is its sequence, and the `version` of its row."""

    def __init__(self, directory, random, cards):
        self._directory, self._random, self._cards = directory, random, cards
        self.changes, self.required_versions, self.seen_versions = [], set(), set()
        """All generated changes, those that were acknowledged, and those that a check found stored."""
        directory.mkdir()

    def get_settings(self):
        return _SETTINGS.format(source=self._directory)

    def generate_changes(self):
        for order_id in self._random.choices(range(_ORDER_COUNT), k=4):
            version, operation = len(self.changes), self._random.choice(["upsert"] * 3 + ["delete"])
            row = {"order_id": order_id, "card": self._cards[order_id], "at": "2024-01-01T00:00:00Z"}
            self.changes.append(row | {"version": version, "_sequence": version, "_operation": operation})
        return self.changes[-4:] + self._random.sample(self.changes, 2)

    def acknowledge(self, changes):
        self.required_versions |= {change["version"] for change in changes}

    def add_file(self):
        changes, path = self.generate_changes(), self._directory.with_suffix(".part")
        path.write_text("".join(json.dumps(change) + "\n" for change in changes))
        path.rename(self._directory / f"{len(self.changes):06}.jsonl")
        self.acknowledge(changes)

    def check_rows(self, current, superseded, erased_cards):
        """Yield a violation unless each order is as its last acknowledged change, or a later one, left it."""
        stored = {row["order_id"]: row["version"] for row in current}
        if len(stored) < len(current):
            yield "orders: an id has two current rows"
        self.seen_versions |= {row["version"] for row in (*current, *superseded)}
        for order_id in range(_ORDER_COUNT):
            states = [None]
            for change in self.changes:
                if change["order_id"] == order_id and change["card"] not in erased_cards:
                    if change["version"] in self.required_versions:
                        states.clear()
                    states.append(None if change["_operation"] == "delete" else change["version"])
            if stored.get(order_id) not in states:
                yield f"orders: {order_id} has version {stored.get(order_id)}, not one of {states}"

    def list_kept_versions(self, erased_cards):
        return {number for number in self.seen_versions if self.changes[number]["card"] not in erased_cards}

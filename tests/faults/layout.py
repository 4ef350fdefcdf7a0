"""What the workers contend for."""

HOT_LOCKS = ["hot/0", "hot/1"]
LOCKS = [f"lock/{number}" for number in range(200)]
SLOTS, SLOT_COUNT = "slots", 5
SHELF = "shelf"
RESOURCES = [f"resource/{number}" for number in range(6)]

"""Making requests and texts that are nearly right, from a seeded source of chance."""

from google.protobuf.descriptor import FieldDescriptor

# Few, so that requests meet each other's locks, pools and leases.
_PLAUSIBLE = ("a", "b", "slots", "things")
_ODD_TEXTS = (
    *("", " ", "\0", "a\n\x1b[2J", "'; DROP TABLE x; --", "\\", "%s{}", "é", "\U0010ffff" * 255),
    *("x" * 65, "x" * 256, "x" * 1025, "0:", "9" * 30 + ":la", "-1:l", "٣:l"),
)
_NUMBERS = {
    FieldDescriptor.CPPTYPE_INT32: (0, 1, -1, 999_999_999, 2**31 - 1, -(2**31)),
    FieldDescriptor.CPPTYPE_INT64: (0, 1, -1, 86_400, 86_401, 3 * 10**9, 2**63 - 1, -(2**63)),
    FieldDescriptor.CPPTYPE_UINT32: (0, 1, 2, 1001, 2**31, 2**32 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 1, 2, 2**53, 2**63, 2**64 - 1),
    FieldDescriptor.CPPTYPE_ENUM: (0, 1, 2, 3, 4, 5, -1, 2**31 - 1),
    FieldDescriptor.CPPTYPE_BOOL: (False, True),
}
_USUALLY_SET = {"name", "pool", "pools", "lease_id", "reason", "jobs", "watch", "action"}


def _scalar(chance, field):
    odd = chance.random() < 0.25
    if field.cpp_type == field.CPPTYPE_STRING:
        return chance.choice(_ODD_TEXTS if odd else _PLAUSIBLE)
    return chance.choice(_NUMBERS[field.cpp_type][: None if odd else 3])


def fill(chance, message):
    """Sets some fields, mostly to what could be meant."""
    for field in message.DESCRIPTOR.fields:
        if chance.random() > (0.85 if field.name in _USUALLY_SET else 0.3):
            continue
        inner, target = field.message_type, getattr(message, field.name)
        for _ in range(chance.choice((1, 1, 2, 3)) if field.is_repeated else 1):
            if inner and inner.GetOptions().map_entry:
                key, value = (_scalar(chance, part) for part in inner.fields)
                target[key] = value
            elif inner:
                fill(chance, target.add() if field.is_repeated else target).SetInParent()
            elif field.is_repeated:
                target.append(_scalar(chance, field))
            else:
                setattr(message, field.name, _scalar(chance, field))
    return message


def mutate(chance, whole, pieces):
    """Cuts, drops, repeats or inserts here and there. For bytes and for text."""
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(whole))
        end = min(len(whole), start + chance.choice((0, 0, 1, 1, 5, len(whole))))
        middle = chance.choice((whole[:0], whole[start:end] * 2, *chance.choices(pieces, k=3)))
        whole = whole[:start] + middle + whole[end:]
    return whole

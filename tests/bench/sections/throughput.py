"""Plain cycles of acquire and release."""

from functools import partial

from tests.bench import rig
from tests.bench.sections.bench import PYTHON_LOAD, ratio, row

STREAM = {"driver": "stubs"}
ASYNCIO = {"program": PYTHON_LOAD, "form": "asyncio"}
THREADS = {"program": PYTHON_LOAD, "form": "threads"}


def locks(bench):
    """Each way to call, on each store."""
    ways = {"stream": STREAM, "unary": {"unary": True}, "asyncio": ASYNCIO, "threads": THREADS}
    bare = _bare_writes(bench)
    yield row("MariaDB, bare PyMySQL, two committed writes", bare)
    for store, database in {"MariaDB": bench.database, "SQLite": None}.items():
        with rig.lockyard(database) as server:
            for way, flags in ways.items():
                one = bench.load(server, workers=1, **flags)
                many = bench.load(server, workers=256, **flags)
                hot = bench.load(server, workers=256, names="one", **flags)
                what = f"{store}, {way}"
                if database and flags is STREAM:
                    yield row(f"{what}, 1 worker", one, ratio(one, bare), "x bare", least=0.25)
                    yield row(f"{what}, 256", many, ratio(many, one), "x 1 worker", least=15)
                else:
                    yield row(f"{what}, 1 worker", one)
                    yield row(f"{what}, 256", many)
                yield row(f"{what}, 256 on one lock", hot)


def _bare_writes(bench):
    with bench.database.connect(bench.database.create_schema()) as db, db.cursor() as cursor:
        cursor.execute("CREATE TABLE held (name VARBINARY(255) PRIMARY KEY) ENGINE=InnoDB")

        def cycle():
            cursor.execute("INSERT INTO held VALUES ('lock')")
            cursor.execute("DELETE FROM held WHERE name = 'lock'")

        return bench.repeat(cycle)


def pools(bench):
    """Checkout and return through the Go client. A cost is the inverse of a rate."""
    with bench.server() as server:
        distinct = bench.load(server, workload="shared")
        yield row("256 workers, distinct locks", distinct)
        for slots in (256, 64):
            found = bench.load(server, workers=256, slots=slots)
            what = f"256 workers, {slots} slots"
            yield row(what, found, ratio(found, distinct), "x distinct locks", least=0.5)

        def growth(what, many, flags_for):
            small, large = (bench.load(server, **flags_for(size)) for size in (100, many))
            yield row(what.format(100), small)
            yield row(what.format(many), large, ratio(small, large), "x the cost of 100", most=2)

        for label, share in {"kind": "a quarter", "serial": "one"}.items():
            yield from growth(
                f"{{:,}} resources, 16 workers, a label that {share} has",
                10_000,
                lambda size, label=label: {"workers": 16, "resources": size, "label": label},
            )
        for lent in ("slots", "resources"):
            yield from growth(
                f"{{:,}} waiting for 8 {lent}",
                1000,
                lambda size, lent=lent: {"workers": size + 8, lent: 8, "warm_up": 1},
            )


def clients(bench):
    """Each shipped client on distinct locks, against Go on the stubs. With 256, median of 3."""
    rig.make("build-typescript")
    rig.make("build-java")
    judged = {
        "Go": {},
        "TypeScript": {"program": ["clients/typescript/bench/run"]},
        "Java": {"program": ["clients/java/bench/run"], "names": "distinct"},
    }
    ways = {"bare stubs": STREAM, **judged, "Python, asyncio": ASYNCIO, "Python, threads": THREADS}
    with bench.server() as server:
        for workers, runs in ((1, 1), (256, 3)):
            load = partial(bench.load, server, workers=workers)
            contenders = {name: partial(load, **flags) for name, flags in ways.items()}
            medians = rig.alternate(contenders, runs)
            for name, found in medians.items():
                least = 0.7 if workers == 256 and name in judged else None
                share = ratio(found, medians["bare stubs"])
                yield row(f"{name}, {workers}", found, share, "x stubs", least=least)


def asyncio(bench):
    """The asyncio client with 256 tasks, against the Go client in workload `shared`."""
    with bench.server() as server:
        contenders = {
            "go": lambda: bench.load(server, workload="shared"),
            "asyncio": lambda: bench.load(server, workers=256, **ASYNCIO),
        }
        go, python = rig.alternate(contenders, 3).values()
    yield row("Go, median of 3", go)
    yield row("asyncio, median of 3", python, ratio(python, go), "x Go", least=0.25)

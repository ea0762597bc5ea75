"""What the kit has found so far, in this run and in those that it goes on from."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bench import report
from bench.contest import SideFailed
from gpukit.jobs import FAILED, NOT_RUN, UNCHECKED, Job, Record, Result

Table = Callable[[Sequence[Record]], str]


def read(path: Path) -> tuple[Record, list[Record]]:
    """The setting and the records of a results.json."""
    try:
        content = json.loads(path.read_bytes())
        return content["setting"], [
            {"part": record["part"], "name": record["name"], "status": record["status"]} | record
            for record in content["results"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise SideFailed(f"{path} is not the results.json of a GPU kit: {error!r}") from None


def plain_table(records: Sequence[Record]) -> str:
    def line(record: Record) -> list[str]:
        return [record["name"], record["status"], "" if record["status"] == FAILED else record["note"]]

    return report.table(("Check", "Verdict", "Note"), [line(record) for record in records])


class Results:
    def __init__(self, folder: Path, setting: Record, tables: Mapping[str, Table]) -> None:
        """`setting` has the "gpu" and the "build", and says whether this is a "rehearsal". `tables` is by part."""
        self.setting, self._folder, self._tables = setting, folder, tables
        self._records: dict[tuple[str, str], Record] = {}

    def resume(self, path: Path) -> None:
        setting, records = read(path)
        if setting.get("rehearsal") != self.setting.get("rehearsal"):
            raise SideFailed(f"a rehearsal and a real run cannot go on from each other, as with {path}")
        self.setting = setting | self.setting
        for record in records:
            if record["status"] != NOT_RUN or (record["part"], record["name"]) not in self._records:
                self._records[record["part"], record["name"]] = record

    def of_this_build(self) -> list[Record]:
        return [record for record in self._records.values() if record.get("build") == self.setting["build"]]

    def is_settled(self, part: str, job: Job) -> bool:
        """A failure gets another try with another build."""
        record = self._records.get((part, job.name))
        if not record or record["status"] == NOT_RUN:
            return False
        return record["status"] not in (FAILED, UNCHECKED) or record.get("build") == self.setting["build"]

    def expect(self, part: str, job: Job) -> None:
        record = {"part": part, "name": job.name, "status": NOT_RUN, "note": "", **job.subject}
        self._records.setdefault((part, job.name), record)

    def add(self, part: str, job: Job, result: Result) -> None:
        print(f"{part}: {job.name}: {result.status} {result.note if result.status == FAILED else ''}", flush=True)
        verdict = {"part": part, "name": job.name, "status": result.status, "note": result.note}
        origin = {key: self.setting[key] for key in ("gpu", "build")}
        if result.status != NOT_RUN or self._records.get((part, job.name), verdict)["status"] == NOT_RUN:
            self._records[part, job.name] = verdict | job.subject | result.figures | origin
        self.write()

    def counts(self) -> Counter[str]:
        return Counter(record["status"] for record in self._records.values())

    def failures(self) -> str:
        failed = (record for record in self._records.values() if record["status"] == FAILED)
        return "\n".join(f"- {record['part']}: {record['name']}: {record['note']}" for record in failed)

    def table(self, part: str) -> str:
        records = [record for record in self._records.values() if record["part"] == part]
        return f"## {part.capitalize()}\n\n{self._tables[part](records)}" if records else ""

    def heading(self) -> str:
        lines = [f"- {name}: {value}" for name, value in self.setting.items()]
        for key in ("gpu", "build"):
            others = Counter(record.get(key, self.setting[key]) for record in self._records.values())
            del others[self.setting[key]]
            lines += [f"- {count} results are from the {key} {value}" for value, count in others.items()]
        return "\n".join(lines)

    def write(self) -> None:
        report.write_json(
            self._folder / "results.json", {"setting": self.setting, "results": [*self._records.values()]}
        )
        failures = self.failures()
        parts = self.heading(), *map(self.table, self._tables), failures and f"## Failures\n\n{failures}"
        (self._folder / "results.md").write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")

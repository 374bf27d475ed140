"""A campaign's state: SQLite in the output folder, written as it happens."""

import fcntl
import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opfuzz.campaign.finding_files import FINDINGS
from opfuzz.campaign.results import CellResult, Results
from opfuzz.core.errors import OpfuzzError
from opfuzz.findings import casefile
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.finding import Finding
from opfuzz.search.slice import Cell

FILE = "campaign.db"
VERSION = 1
# Older runs are forgotten, so that a folder that is used every night stays the same size.
RUNS_KEPT = 10

_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, started REAL NOT NULL, request TEXT NOT NULL,
    state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS cells (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, cell TEXT NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (run, cell));
CREATE TABLE IF NOT EXISTS findings (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, id TEXT NOT NULL,
    inherited INTEGER NOT NULL, case_file TEXT NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (run, id, inherited));
"""
_TABLES = {"runs", "cells", "findings"}
_RUN_FIELDS = (
    *("seed", "seconds", "notes", "errors", "environments", "previous_environments"),
    *("retried", "finished", "budget"),
)
_CELL_FIELDS = (
    *("status", "reason", "cases", "seconds", "target_seconds", "known", "bound_used"),
    *("counts", "unsupported", "positions", "spent", "classes"),
)
_FINDING_FIELDS = (
    *("text", "script", "source", "known", "shrunk", "traits", "count", "properties"),
    *("dtypes", "found_at", "path"),
)


@dataclass(frozen=True)
class StoredRun:
    id: int
    started: float
    request: dict[str, Any]
    """The `files` and `options` that it was started with."""


class Store:
    """Several runs may share a folder: each has rows of its own, and SQLite orders the writes."""

    def __init__(self, folder: Path, *, create: bool = True) -> None:
        self.folder, self._path = folder, folder / FILE
        self._lock: int | None = None
        self._written: dict[tuple[int, str, bool], CaseFile] = {}
        if not create and not self._path.is_file():
            raise OpfuzzError(f"{folder} holds no campaign: there is no {FILE} in it")
        with self._errors():
            folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, timeout=60)
            version = self._version()
            if version > VERSION:
                raise OpfuzzError(
                    f"{self._path} has format version {version}, which is newer than this opfuzz "
                    f"reads (version {VERSION}); upgrade opfuzz"
                )
            if version == 0 and not create:
                raise OpfuzzError(f"{folder} holds no run yet")
            if version == 0:
                self._db.executescript(
                    f"BEGIN IMMEDIATE;{_SCHEMA}PRAGMA user_version={VERSION};COMMIT;"
                )
            self._db.execute("PRAGMA foreign_keys = ON")

    def _version(self) -> int:
        """Refuses another program's database, before anything is written to it."""
        query = "SELECT user_version, name FROM pragma_user_version LEFT JOIN sqlite_master"
        rows = self._db.execute(f"{query} ON type IN ('table', 'view')").fetchall()
        version, tables = int(rows[0][0]), {name for _, name in rows if name}
        columns = [row[1] for row in self._db.execute("PRAGMA table_info(runs)")]
        is_ours = tables >= _TABLES and {"started", "request", "state"} <= set(columns)
        is_new = version == 0 and not tables
        if not (is_new or (is_ours and version > 0) or (version > VERSION and not tables)):
            raise OpfuzzError(
                f"{self._path} is another program's database, and was left alone; "
                "choose another folder with --out"
            )
        return version

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            hint = "; make room and go on with --resume" if "full" in str(error) else ""
            raise OpfuzzError(f"cannot use {self._path}: {error}{hint}") from None
        except json.JSONDecodeError as error:
            raise OpfuzzError(f"{self._path} is damaged: {error}") from None

    def runs(self) -> list[StoredRun]:
        """The latest first."""
        with self._errors():
            query = "SELECT id, started, request FROM runs ORDER BY id DESC"
            rows = self._db.execute(query).fetchall()
            return [StoredRun(run, started, json.loads(request)) for run, started, request in rows]

    def begin(self, request: Mapping[str, Any], results: Results) -> int:
        """Record a new run with what it inherits, and forget the oldest."""
        with self._errors(), self._db:
            row = (time.time(), json.dumps(request), _state(results, _RUN_FIELDS))
            run = self._db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", row).lastrowid
            assert run is not None
            self.claim(run)
            self._put_findings(run, results.inherited.values(), inherited=True)
            for (old,) in self._db.execute(
                "SELECT id FROM runs WHERE id <= ?", [run - RUNS_KEPT]
            ).fetchall():
                if not self.is_running(old):
                    self._db.execute("DELETE FROM runs WHERE id = ?", [old])
                    self._lock_path(old).unlink(missing_ok=True)
        return run

    def _lock_path(self, run: int) -> Path:
        return self.folder / f".run-{run}.lock"

    def claim(self, run: int) -> None:
        """Hold the run for this process. The system lets go of it however the process ends."""
        with self._errors():
            self._lock = os.open(self._lock_path(run), os.O_CREAT | os.O_RDWR, 0o666)
        for _ in range(10):  # a report holds it for a moment, to see whether the run is going
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
        raise OpfuzzError(f"the run in {self.folder} is still going; it cannot be resumed twice")

    def is_running(self, run: int) -> bool:
        try:
            with self._lock_path(run).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def save(
        self, run: int, results: Results, cells: Iterable[Cell], findings: Iterable[Finding]
    ) -> None:
        """One transaction, so that a cell's position never runs ahead of its findings."""
        rows = [
            (
                run,
                json.dumps([c.op, c.target, c.property, c.source]),
                _state(results.cells[c], _CELL_FIELDS),
            )
            for c in cells
        ]
        with self._errors(), self._db:
            self._db.execute(
                "UPDATE runs SET state = ? WHERE id = ?", [_state(results, _RUN_FIELDS), run]
            )
            upsert = "INSERT INTO cells VALUES (?, ?, ?) ON CONFLICT (run, cell) "
            upsert += "DO UPDATE SET state = excluded.state"
            self._db.executemany(upsert, rows)
            self._put_findings(run, findings, inherited=False)

    def _put_findings(self, run: int, findings: Iterable[Finding], *, inherited: bool) -> None:
        for finding in findings:
            state, key = _state(finding, _FINDING_FIELDS), (run, finding.id, inherited)
            # Most changes are of the count alone, and what a known bug excused may be megabytes.
            if self._written.get(key) is finding.stored:
                query = "UPDATE findings SET state = ? WHERE (run, id, inherited) = (?, ?, ?)"
                if self._db.execute(query, [state, *key]).rowcount:
                    continue
            row = (*key, casefile.dumps(finding.stored), state)
            self._db.execute("INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?)", row)
            self._written[key] = finding.stored

    def load(self, run: int, *, brief: bool = False) -> Results:
        """A `brief` one lacks the cells and the known bugs."""
        with self._errors(), self._db:
            self._db.execute("BEGIN")  # one snapshot, also while the run is going
            row = self._db.execute("SELECT state FROM runs WHERE id = ?", [run]).fetchone()
            results = Results(**json.loads(row[0])) if row else Results()  # or just forgotten
            query = "SELECT cell, state FROM cells WHERE run = ? ORDER BY rowid"
            for name, text in () if brief else self._db.execute(query, [run]).fetchall():
                cell, fields = Cell(*json.loads(name)), json.loads(text)
                counters = {key: Counter(fields[key]) for key in ("counts", "unsupported")}
                results.cells[cell] = CellResult(cell, **fields | counters)
            query = "SELECT id, inherited, case_file, state FROM findings WHERE run = ?"
            for name, inherited, text, state in self._db.execute(query, [run]).fetchall():
                fields = json.loads(state)
                if not (brief and fields["known"]):
                    stored = replace(casefile.loads(text, str(self._path)), id=name)
                    finding = Finding(stored=stored, **fields)
                    finding.path = self._moved(finding)
                    (results.inherited if inherited else results.by_id)[finding.id] = finding
        return results

    def _moved(self, finding: Finding) -> str | None:
        """Its case file, wherever the folder is now."""
        path = Path(finding.path or f"{FINDINGS}/{finding.id}.json")
        is_in_folder = path.parent.name == (casefile.EXCUSED if finding.known else FINDINGS)
        return str(self.folder / path.parent.name / path.name) if is_in_folder else finding.path

    def open_findings(self) -> Results:
        """Results that hold nothing but what a new run would inherit."""
        # A run from nothing takes nothing over, and what it calls new may be known.
        runs = [run for run in self.runs() if not run.request["options"].get("no_known")]
        results = Results()
        results.inherit([self.load(run.id, brief=True) for run in reversed(runs)])
        return results

    def runs_missed(self) -> dict[Cell, int]:
        """For each cell: how many runs have chosen it, and not got to it, since one last did."""
        missed: dict[str, int] = {}
        query = """SELECT cell, instr(state, '"status": "not-run"') FROM cells ORDER BY run"""
        with self._errors():
            for name, was_left in self._db.execute(query).fetchall():
                missed[name] = missed.get(name, 0) + 1 if was_left else 0
            return {Cell(*json.loads(name)): count for name, count in missed.items() if count}

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def close(self) -> None:
        self._db.close()
        self.release()


def _state(source: object, fields: Iterable[str]) -> str:
    return json.dumps({name: getattr(source, name) for name in fields})

"""Starts ranks for the tests, cheaply.

A rank is a fork of pytest's process, so PyTorch is imported once for all ranks of all tests, and a
rank's function may be a closure. In return, pytest's own process must start no thread pool and join
no process group. It runs PyTorch on one thread.

    def test_ranks_know_their_numbers(launch):
        def program(rank):
            with hearsay.Session(text="[algorithm]\\nname = none") as session:
                return session.rank

        assert launch(program, 2) == [0, 1]

Every test runs in an empty working directory. HEARSAY_LIBRARY names the build under test, and by
default that is build/.
"""

import faulthandler
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = Path(os.environ.get("HEARSAY_LIBRARY") or ROOT / "build/lib/libhearsay.so").absolute()
COMMAND = LIBRARY.parents[1] / "bin/hearsay"
TIMEOUT_SECONDS = 180  # only a hang comes near this

os.environ.update(HEARSAY_LIBRARY=str(LIBRARY), PYTHONPATH=str(ROOT / "python"))
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(TOKENIZERS_PARALLELISM="false", HF_HUB_OFFLINE="1")
sys.path.insert(0, str(ROOT / "python"))
# A shell's background job ignores SIGINT, and the ranks would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


OPTIONAL = {"torch", "transformers", "accelerate", "peft"}
reports = []


class Module(pytest.Module):
    """A test file may import PyTorch at its top. Without it, the file counts as one skip."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            missing = error.__cause__
            if isinstance(missing, ModuleNotFoundError) and missing.name in OPTIONAL:
                pytest.skip(
                    f"{missing.name} is not installed; with micromamba, `make test` does that"
                )
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


def pytest_addoption(parser):
    parser.addoption("--tap", help="a file for a line on each test, which tests/run counts")


def pytest_collectreport(report):
    if not report.passed:
        reports.append(report)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        reports.append(report)


def pytest_sessionfinish(session):
    def line(report):
        if not report.skipped:
            return f"{'ok' if report.passed else 'not ok'} - {report.nodeid}\n"
        reason = getattr(report, "wasxfail", None) or report.longrepr[2].removeprefix("Skipped: ")
        return f"ok - {report.nodeid} # SKIP {reason}\n"

    if path := session.config.getoption("--tap"):
        Path(path).write_text("".join(map(line, reports)))


class Rank:
    """One process. After `wait`, it has a `status` (-N for signal N), `output` and a `result`."""

    def __init__(self, program, arguments, environment, files):
        self._log, self._pickle = files.with_suffix(".log"), files.with_suffix(".pickle")
        self.status = self.result = None
        self._log.touch()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                status = self._run(program, arguments, environment)
            finally:
                os._exit(status)

    def _run(self, program, arguments, environment):
        """Ends as an interpreter would, but without pytest's own work at the exit."""
        os.setpgid(0, 0)  # so that `kill_group` also ends a DataLoader's workers
        os.environ.update(environment)
        log = os.open(self._log, os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.stdout = sys.stderr = open(log, "w", buffering=1)
        faulthandler.enable(log)
        faulthandler.register(signal.SIGQUIT, log)
        warnings.showwarning = lambda *w: print(warnings.formatwarning(*w[:4]), end="")
        status = 0
        try:
            self._pickle.write_bytes(pickle.dumps(program(*arguments)))
        except SystemExit as error:
            status = error.code or 0
            if not isinstance(status, int):
                print(status)
                status = 1
        except BaseException as error:
            traceback.print_exc()
            sys.last_value, status = error, 1
        if "hearsay" in sys.modules:
            sys.modules["hearsay._handle"].close_all()
        sys.stdout.flush()
        return status

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def kill(self, number=signal.SIGKILL):
        os.kill(self.pid, number)

    def kill_group(self, number=signal.SIGKILL):
        """Signals the rank and its children, as a terminal or Slurm does."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self, seconds=TIMEOUT_SECONDS):
        deadline = time.monotonic() + seconds
        while self.status is None:
            if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self.end()
            elif time.monotonic() > deadline:
                self.kill(signal.SIGQUIT)  # prints its stack
                time.sleep(0.5)
                pytest.fail(f"a rank hung:\n{self.output}", pytrace=False)
            else:
                time.sleep(0.005)
        if self.status == 0 and self._pickle.exists():
            self.result = pickle.loads(self._pickle.read_bytes())
        return self

    def end(self):
        """The group is killed before the rank is reaped, while its number cannot be reused."""
        if self.status is None:
            self.kill()
            self.kill_group()
            # LLVM's OpenMP removes this file only in an ordinary exit.
            Path(f"/dev/shm/__KMP_REGISTERED_LIB_{self.pid}_{os.getuid()}").unlink(missing_ok=True)
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class Launcher:
    """Runs `program(rank, *arguments)` on `size` ranks. `env` is a dict, or gives one by rank."""

    def __init__(self, folder):
        self._folder, self._ranks = folder, []

    def __call__(self, program, size, *arguments, env=None):
        """Returns what each rank's program returned, and fails the test if a rank fails."""
        ranks = self.run(program, size, *arguments, env=env)
        if any(rank.status != 0 for rank in ranks):
            reports = (f"-- rank {i}, status {r.status}\n{r.output}" for i, r in enumerate(ranks))
            pytest.fail("\n".join(reports), pytrace=False)
        return [rank.result for rank in ranks]

    def run(self, program, size, *arguments, env=None):
        """Returns the ranks once they have ended, in whatever way."""
        return [rank.wait() for rank in self.start(program, size, *arguments, env=env)]

    def start(self, program, size, *arguments, env=None):
        """Returns the ranks at once."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        for rank in range(size):
            environment = {"HEARSAY_RANK": rank, "HEARSAY_SIZE": size, "HEARSAY_RENDEZVOUS": folder}
            environment |= env(rank) if callable(env) else env or {}
            environment = {name: str(value) for name, value in environment.items()}
            self._ranks.append(Rank(program, (rank, *arguments), environment, folder / str(rank)))
        return self._ranks[-size:]

    def await_file(self, path):
        """A rank announces how far it has come by making a file."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not os.path.exists(path):
            if time.monotonic() > deadline:
                outputs = "\n".join(rank.output for rank in self._ranks)
                pytest.fail(f"nobody made '{path}':\n{outputs}", pytrace=False)
            time.sleep(0.005)

    def end(self):
        for rank in self._ranks:
            rank.end()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def launch(tmp_path_factory):
    launcher = Launcher(tmp_path_factory.mktemp("ranks"))
    yield launcher
    launcher.end()


@pytest.fixture(scope="session")
def command():
    """The path of the `hearsay` command."""
    return str(COMMAND)


@pytest.fixture(scope="session")
def root():
    """The repository's root."""
    return ROOT

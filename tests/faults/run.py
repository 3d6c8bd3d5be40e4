"""Kills, pauses and cuts off servers and their database under load, and then checks the log. It needs root.

sudo python3 tests/faults/run.py target/release/coroner --rounds 200
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import checker
import hosts
from hosts import Disk, Postgres, Server, eventually
from load import POLICY, SITES, Load

# Past a member's lease, so that its projectors are taken over.
LONG_SECONDS = 8


class Trial:
    def __init__(self, arguments, folder, cleanup):
        self.arguments, self.folder, self.random = arguments, folder, random.Random(arguments.seed)
        self.postgres = self.standby = None
        self.handovers = {}
        hosts.prepare()
        if arguments.sqlite:
            self.disk, self.database = Disk(folder / "disk", cleanup), f"sqlite://{folder}/disk/coroner.db"
        else:
            self.database = f"postgres://postgres@{hosts.DATABASE_ADDRESS}/postgres"
            self.postgres = Postgres(0, folder, cleanup)
            self.standby, self.disk = Postgres(1, folder, cleanup, self.postgres), self.postgres.disk
            self.postgres.wait_for_standby("*")
            self.postgres.take_the_address()
        (folder / "policy.toml").write_text(POLICY)
        command = [arguments.coroner, "serve", "--database", self.database, "--policy", folder / "policy.toml"]
        self.servers = []
        cleanup.callback(lambda: [server.stop() for server in self.servers])
        for number in range(1 if arguments.sqlite else 3):
            self.servers.append(Server(number, [*command, "--snapshot-interval", "500"], folder))
        if self.postgres:
            self.postgres.sql(checker.AUDIT + checker.NO_FENCING * arguments.no_fencing)
        self.load = Load(self.servers, arguments.pause)

    def await_judging(self, servers):
        """Until every site has judged an event that was sent after now."""
        for site in SITES:
            event = {"id": f"probe {time.time()}", "type": "log.written", "subject": "node/n", "data": {"text": ""}}

            def is_judged(site=site, event=event):
                server = self.random.choice(servers)
                status, receipt = server.ask(f"/v1/events?site={site}", event)
                query = status == 200 and f"site={site}&limit=1&at_least={json.loads(receipt)['position']}"
                return query and server.ask(f"/v1/verdicts?{query}")[0] == 200

            eventually(f"site {site} to be judged", lambda judged=is_judged: judged() or self.is_caught())

    def is_caught(self):
        """Without fencing, a former owner's commit may leave a projector unable to go on."""
        return self.arguments.no_fencing and bool(self.trespasses())

    def without(self, server, fault, least_seconds=0):
        """Waits for the others to take over, and notes how long that took."""
        started_at = time.monotonic()
        if others := [other for other in self.servers if other is not server]:
            self.await_judging(others)
            self.handovers.setdefault(fault, []).append(time.monotonic() - started_at)
        time.sleep(max(0, started_at + least_seconds - time.monotonic()))

    def kill(self, server):
        server.stop()
        self.without(server, "kill")
        server.start()

    def stop(self, server):
        server.stop(signal.SIGTERM)
        self.without(server, "stop")
        server.start()

    def pause(self, server):
        server.process.send_signal(signal.SIGSTOP)
        self.without(server, "pause", LONG_SECONDS)
        # It returns while the roster cannot be read, so only fencing stands between it and its old projectors.
        lock = self.postgres and subprocess.Popen(
            self.postgres.psql("BEGIN; LOCK members; SELECT pg_sleep(1.5); COMMIT"), stdout=subprocess.DEVNULL
        )
        time.sleep(0.4)
        server.process.send_signal(signal.SIGCONT)
        if lock:
            lock.wait()

    def hiccup(self, server):
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0.1, 4))
        server.process.send_signal(signal.SIGCONT)

    def partition(self, server):
        server.cut(self.random.choice([["database"], ["database", "clients"]]))
        self.without(server, "partition", LONG_SECONDS)
        server.mend()

    def restart_database(self, server):
        self.postgres.stop(self.random.choice(["fast", "immediate"]))
        self.await_refusal(server)
        # Sometimes for longer than the grace period.
        time.sleep(self.random.choice([0, 0, 1, 13]))
        self.postgres.start()

    def promote_standby(self, server):
        self.postgres.stop()
        self.standby.take_the_address()
        self.await_refusal(server)
        self.standby.wait_for_standby("")
        self.standby.run(f"pg_ctl promote -s -w -D {self.standby.data}")
        self.postgres = self.standby

    def fill_disk(self, server):
        self.disk.fill()
        padding = {"type": "log.written", "subject": "node/n", "data": {"text": self.random.randbytes(200_000).hex()}}
        eventually("a full disk", lambda: server.ask("/v1/events?site=padding", padding, 15)[0] == 503)
        self.await_refusal(server)
        time.sleep(2)
        self.disk.grow()
        # PostgreSQL gives up when its own log has no room.
        time.sleep(1)
        if self.postgres and not self.postgres.is_running():
            self.postgres.start()

    def await_refusal(self, server):
        eventually("/readyz to fail", lambda: server.ask("/readyz", timeout=5)[0] == 503, 15)

    def plan(self):
        """Every fault comes once before any comes twice."""
        usual = ["kill", "pause", "hiccup", "stop"] + ["partition", "restart_database"] * bool(self.postgres)
        once = ["fill_disk"] + ["promote_standby"] * bool(self.postgres)
        if self.arguments.no_fencing:
            usual, once = ["pause"], []
        more = self.random.choices([*usual, usual[0]], k=max(0, self.arguments.rounds - len(usual) - len(once)))
        return usual + more[: len(more) // 2] + once + more[len(more) // 2 :]

    def trespasses(self):
        noted = self.postgres.sql("SELECT DISTINCT site, projector FROM trespasses").split() if self.postgres else []
        return [f"a process committed without the lease: {work}" for work in noted]

    def run(self):
        self.await_judging(self.servers)
        plan = self.plan()
        for number, fault in enumerate(plan, 1):
            print(f"round {number}: {fault}", file=sys.stderr)
            time.sleep(self.random.uniform(0.2, 1))
            getattr(self, fault)(self.servers[number % len(self.servers)])
            for server in self.servers:
                server.await_readiness()
            self.await_judging(self.servers)
            if self.is_caught():
                return self.trespasses()
        self.load.finish()

        def faults():
            return list(checker.faults_of(checker.read_logs(self.arguments.coroner, self.database), self.load))

        with contextlib.suppress(TimeoutError):
            eventually("the last verdicts and actions", lambda: time.sleep(3) or not faults(), 60)
        verified = subprocess.run([self.arguments.coroner, "verify", "--database", self.database], check=False)
        print(f"{dict(Counter(plan))}")
        print(f"{sum(map(len, self.load.acknowledged.values()))} events, {len(self.load.causes)} jobs")
        for fault, seconds in self.handovers.items():
            print(
                f"after a {fault}, all was judged again in {sorted(seconds)[len(seconds) // 2]:.1f} s, at worst {max(seconds):.1f} s"
            )
        return faults() + self.trespasses() + ["coroner verify failed"] * bool(verified.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coroner", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=0, help="default: each fault once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=float, default=0.3, help="seconds between one sender's jobs")
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--no-fencing", action="store_true", help="succeed only if the checker then finds a fault")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:
        # With a process namespace too, nothing outlives the run.
        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*unshare, sys.executable, "-B", *sys.argv, "--isolated"])

    folder = Path(tempfile.mkdtemp(prefix="coroner-faults-"))
    folder.chmod(0o755)
    print(f"the logs are in {folder}", file=sys.stderr)
    with contextlib.ExitStack() as cleanup:
        faults = Trial(arguments, folder, cleanup).run()
    print(*faults[:20], f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults) != arguments.no_fencing)


if __name__ == "__main__":
    main()

"""Tests cards with a known answer, and keeps those that fail away from runs."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..devices.leases import Unavailable
from ..devices.spec import Device
from ..execution.toolchain import find_toolchain
from ..hosts.fleet import Need
from ..planning.knobs import Request
from ..planning.plan import make_plan
from ..planning.spec import ExecState, TestSpec
from ..runner import Runner
from ..store.holds import claim_retest, hold, holds, release


class KnownAnswer(TestSpec):
    stall_seconds = 40  # above tinygrad's own 30 s, whose message says more

    def get_exec_state(self) -> ExecState:
        return {"PARALLEL": 0}, ["python3", "-P", "{package}/devices/known_answer.py"], 120


class Health:
    def __init__(self, runner: Runner, reset_command: str | None = None) -> None:
        self.runner, self.reset_command = runner, reset_command

    def test(self, device: Device) -> bool:
        """The caller holds the card."""
        plan, under_test = make_plan(KnownAnswer, device.kind, 0, Request()), self.runner.toolchain
        run, _ = self.runner.run(plan, [device], "health")
        if run.verdict != "pass" and not under_test.own_tinygrad:  # it may be that tinygrad that is broken
            installed = find_toolchain(None, under_test.tool_settings, Path(under_test.workdir))
            run, _ = replace(self.runner, toolchain=installed).run(plan, [device], "health")
        if run.verdict in ("interrupted", "host-lost"):
            raise Unavailable
        if run.verdict != "pass":
            reason = f"failed its known-answer test in {run.id}: {run.title}"
            if hold(self.runner.db, device, "quarantined", reason):
                self.runner.listener.quarantined(device, reason)
        return run.verdict == "pass"

    def broken(self, devices: Sequence[Device]) -> list[Device]:
        return [device for device in devices if not device.kind.on_host and not self.test(device)]

    def retest(self, devices: Sequence[Device]) -> None:
        """Gives each quarantined card whose time has come another chance."""
        db = self.runner.db
        held = holds(db)
        for device in devices:
            if (
                (own := held.get((device.host, device.key)))
                and own["state"] == "quarantined"
                and claim_retest(db, device)
            ):
                with suppress(Unavailable), self.runner.fleet.lease(Need([device].copy, 1), self.runner.stop):
                    self.reset(device)
                    if self.test(device) and release(db, device, "quarantined"):
                        self.runner.listener.notice(f"{device.label} passed its known-answer test and is back in use")

    def reset(self, device: Device) -> None:
        if not self.reset_command:
            return
        command = shlex.split(self.reset_command)
        env = {"HCQFUZZ_DEVICE": device.id, "HCQFUZZ_INDEX": device.card.index, "HCQFUZZ_PCI": device.card.pci}

        class ResetCommand(TestSpec):  # a run like any other, so that it is timed, logged and cleaned up after
            def get_exec_state(self) -> ExecState:
                return env, command, 300

        run, _ = self.runner.run(make_plan(ResetCommand, device.kind, 0, Request()), [device], "health")
        if run.verdict != "pass":
            self.runner.listener.notice(f"the reset command failed on {device.label} in {run.id}: {run.title}")

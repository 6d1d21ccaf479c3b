"""How many cases fit on a Compute Engine machine at once."""

import re
from dataclasses import dataclass

_GIB = 1 << 30
_SYSTEM_BYTES = _GIB  # Dataflow's own processes, by its guide to memory.
_PROCESS_BYTES = _GIB // 2  # Python, Beam and its caches.
_TRANSFER_BYTES = 64 << 20  # A thread's download and upload buffers.
# The least that any family gives a vCPU in each class, which is N1's.
_GIB_PER_CPU = {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9}
_DEFAULTS = ("n2-standard-4", "n2-highmem-4", "n2-highmem-8", "n2-highmem-16", "n2-highmem-32")


@dataclass(frozen=True)
class Machine:
    name: str
    cpus: int
    memory: int

    def runs_a_case_per_cpu(self, case_bytes: int) -> bool:
        """Dataflow's own way with a batch job: for each vCPU, one process with one thread."""
        return self.cpus * (_PROCESS_BYTES + _TRANSFER_BYTES + case_bytes) <= self.memory - _SYSTEM_BYTES

    def threads(self, case_bytes: int) -> int:
        """How many threads of a single process fit. 0 if not even one does."""
        room = max(0, self.memory - _SYSTEM_BYTES - _PROCESS_BYTES)
        return min(self.cpus, room // (_TRANSFER_BYTES + case_bytes))


def named(name: str) -> Machine | None:
    """The machine type's size, where its name tells it."""
    if custom := re.fullmatch(r"(?:\w+-)?custom-(\d+)-(\d+)(?:-ext)?", name):
        return Machine(name, int(custom[1]), int(custom[2]) << 20)
    if stock := re.fullmatch(r"\w+-(standard|highmem|highcpu)-(\d+)(?:-\w+)?", name):
        return Machine(name, int(stock[2]), int(int(stock[2]) * _GIB_PER_CPU[stock[1]] * _GIB))
    return None


def default(case_bytes: int) -> Machine:
    """The first small machine that keeps every vCPU busy, else the first that holds a case at all."""
    machines = [machine for name in _DEFAULTS if (machine := named(name))]
    busy = [machine for machine in machines if machine.runs_a_case_per_cpu(case_bytes)]
    enough = [machine for machine in machines if machine.threads(case_bytes)]
    return (busy or enough or machines[-1:])[0]

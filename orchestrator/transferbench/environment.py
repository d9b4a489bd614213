"""Check the variables of one command, turn them into a plan's keys, and list them."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.patterns.nic_executors import NicNumbers
from linkgauge.orchestrator.plan.cfg.language import CfgLine
from linkgauge.orchestrator.transferbench.variables import (
    COMMON,
    LATER_COMMON,
    OF_1_52,
    OF_PRESETS,
    SEARCH,
    VARIABLES,
)
from linkgauge.version import __version__
from linkgauge.workers.protocol.inventory import Gpu
from linkgauge.workers.protocol.tuning import BlockOrder, WaveOrder

_AS_KEY: dict[str, Callable[[str], object]] = {
    "block_order": lambda text: get_args(BlockOrder)[int(text)],
    "cu_mask": str,
    "fill": lambda text: bytes.fromhex(text)[::-1].hex(),  # Its most significant byte is first.
    "gid_index": lambda text: None if int(text) < 0 else int(text),
    "max_blocks": lambda text: int(text) or None,
    "partition": lambda text: "interleaved" if int(text) else "contiguous",
    "rdma_devices": str,
    "single_stream": lambda text: "true" if int(text) else "false",
    "unroll": lambda text: int(text) or None,
    "wave_order": lambda text: get_args(WaveOrder)[int(text)],
}
"""These turn a variable's text into its key's value, or into None for none. Others are numbers."""
_RANGES = (
    ("MIN_VAR_SUBEXEC", "MAX_VAR_SUBEXEC", 0),
    ("SWEEP_MIN", "SWEEP_MAX", 0),
    ("SWEEP_MIN_POW2", "SWEEP_MAX_POW2", None),
    ("SWEEP_XGMI_MIN", "SWEEP_XGMI_MAX", -1),
)
_USERS = {
    "G": "no transfer has the executor G",
    "GT": "no transfer is a kernel",
    "IN": "no transfer has the executor I or N",
    "T": "no test has T as its only kind of kernel",
    SEARCH: "no transfer has 0 sub-executors",
}
_MULTI_XCC = ("gfx94", "gfx95")


class Environment:
    """This holds each variable's value, or its default if the variable is unset or empty."""

    def __init__(self, environ: Mapping[str, str], is_later: bool = False) -> None:
        self.is_later = is_later
        """The command takes the defaults and the layout of version 1.67, and not those of 1.52."""
        self.given = {name: text for name in VARIABLES if (text := environ.get(name, "").strip())}
        self._defaults = {name: v.default for name, v in VARIABLES.items() if v.default is not None}
        self._defaults["SWEEP_SEED"] = str(int(time.time()) % 2**31)
        self._set = dict(self.given)
        self._ignored: dict[str, str] = {}
        self._executors: set[str] = set()
        # A later preset's variable may have a name as common as VERBOSE, so it is checked if read.
        self._check(name for name in self.given if name in OF_1_52 or name not in OF_PRESETS)
        self.is_csv = bool(self["OUTPUT_TO_CSV"])

    @property
    def title(self) -> str:
        return f"TransferBench v{1.67 if self.is_later else 1.52} layout by linkgauge {__version__}"

    def __getitem__(self, name: str) -> int:
        return int(self.text(name))

    def text(self, name: str) -> str:
        return self._set.get(name) or self._defaults.get(name, "")

    def value(self, name: str) -> Any:
        """Return what the variable's check makes of it, such as a list."""
        return VARIABLES[name].check(self.text(name))

    def is_set(self, name: str) -> bool:
        return name in self._set

    def default(self, **values: object) -> None:
        """Give variables the defaults of a preset, or those that depend on the machine."""
        self._defaults |= {name: str(value) for name, value in values.items()}

    def override(self, name: str, value: int, argument: str) -> None:
        self.ignore(f"the argument {argument} replaces it", name)
        self._set[name] = str(value)

    def ignore(self, why: str, *names: str) -> None:
        """Reset variables that have no effect on this command, and keep the first reason given."""
        for name in self.given.keys() & set(names) - self._ignored.keys():
            self._ignored[name] = why
            del self._set[name]

    def settle(self, command: str, own: Collection[str], gpus: Sequence[Gpu]) -> None:
        """Ignore what the machine cannot use, and the presets' variables that are not in `own`."""
        self.ignore(f"{command} does not read it", *set(OF_PRESETS).difference(own))
        self._check(self._set)
        for name, text in self.given.items():
            variable = VARIABLES[name]
            if variable.treatment == "ignored" and text != variable.harmless:
                self.ignore(variable.meaning, name)
            if not gpus and variable.executors in ("G", "GT", "T", SEARCH):
                self.ignore("there is no GPU", name)
        if not all(gpu.is_amd for gpu in gpus):
            self.ignore("only AMD GPUs take a mask", "CU_MASK")
        if not self["USE_SINGLE_STREAM"]:
            orders = (name for name, each in VARIABLES.items() if each.key == "block_order")
            self.ignore("USE_SINGLE_STREAM is 0", *orders)
        if self.is_set("GFX_BLOCK_ORDER"):
            self.ignore("GFX_BLOCK_ORDER replaces it", "BLOCK_ORDER")
        if any(map(self.is_set, ("MEM_TYPE", "CPU_MEM_TYPE", "GPU_MEM_TYPE"))):
            self.ignore("a variable that ends in MEM_TYPE replaces it", "USE_FINE_GRAIN")
        if self["ALWAYS_VALIDATE"] < 0:
            self.ignore("every byte is always verified", "ALWAYS_VALIDATE")
        if self["SHARED_MEM_BYTES"] > (limit := min((gpu.shared_bytes for gpu in gpus), default=0)):
            raise InputError(f"SHARED_MEM_BYTES: a block of these GPUs can have at most {limit:,}.")

    def check_ranges(self) -> None:
        for low, high, unlimited in _RANGES:
            if unlimited != self[high] < self[low]:
                raise InputError(f"{high}: {self[high]} is less than {low}, which is {self[low]}.")

    def warnings(self, gpus: Sequence[Gpu]) -> list[str]:
        """Name each variable that has no effect on the command, or on any of its tests so far."""
        ignored = {
            name: _USERS[users]
            for name in self._set.keys() & self.given.keys()
            if (users := VARIABLES[name].executors) and self._executors.isdisjoint(users)
        } | self._ignored
        texts = [f"{name} has no effect: {why}." for name, why in sorted(ignored.items())]
        if self.is_set("CU_MASK") and any(g.architecture[:5] in _MULTI_XCC for g in gpus):
            texts.append("CU_MASK counts the CUs of the whole GPU here, not those of each XCC.")
        return texts

    def plan_keys(self, line: CfgLine, own: Mapping[str, int]) -> dict[str, str]:
        """Return the keys of a line's test. Its `own` values beat the variables."""
        letters, iterations = _executors_of(line), self["NUM_ITERATIONS"]
        self._executors |= letters
        keys = {
            "iterations" if iterations > 0 else "duration": str(abs(iterations)),
            "verify": "each" if self["ALWAYS_VALIDATE"] else "end",
        }
        for name, variable in VARIABLES.items():
            applies = not variable.executors or not letters.isdisjoint(variable.executors)
            text = str(own.get(name, self.text(name))) if variable.key and applies else ""
            if text and (value := _AS_KEY.get(variable.key, int)(text)) is not None:
                keys[variable.key] = str(value)
        return keys

    def nic_numbers(self, cluster: Cluster) -> NicNumbers:
        port = self.text("IB_PORT_NUMBER")
        return NicNumbers(cluster, self.text("TB_NIC_FILTER"), int(port) if port else None)

    def listing(
        self, section: str = "", own: Sequence[str] = (), meanings: Mapping[str, str] | None = None
    ) -> str:
        """Return what a command prints first: the title, and the values that are in effect."""

        def lines(names: Iterable[str]) -> str:
            return "".join(self._listed(name, (meanings or {}).get(name)) for name in names)

        is_csv = self.is_csv
        banner = "" if is_csv else f"{self.title}\n{'=' * 63}\n"
        if self["HIDE_ENV"]:
            return banner
        text = f"EnvVar,Value,Description,({self.title})\n" if is_csv else f"{banner}[Common]\n"
        text += lines((*COMMON, *self.shown(LATER_COMMON))) + "\n"
        if own:
            text += "" if is_csv else f"[{section} Related]\n"
            text += lines(own)
            text += "" if section == "Schmoo" and not self.is_later else "\n"
        return text

    def shown(self, later: Iterable[str]) -> list[str]:
        """Choose the variables of later versions that a listing has."""
        return [n for n in later if self.is_later or (n in self.given and n not in self._ignored)]

    def _listed(self, name: str, meaning: str | None) -> str:
        variable, text = VARIABLES[name], self.text(name)
        value, meaning = text or "auto", meaning or variable.meaning
        if variable.treatment == "ignored":
            meaning = f"no effect: {meaning}"
        elif variable.listed_as == "flag":
            value, meaning = str(int(bool(text))), text or meaning
        elif variable.listed_as == "list":
            value, meaning = str(text.count(",") + bool(text)), text or meaning
        elif variable.listed_as == "text" and self.is_csv:  # A spreadsheet might run free text.
            value = str(int(self.is_set(name)))
        equals, colon = (",", ",") if self.is_csv else (" = ", " : ")
        return f"{name:<20}{equals}{value:>12}{colon}{meaning}\n"

    def _check(self, names: Iterable[str]) -> None:
        if causes := list(self._causes(names)):
            raise InputError("\n".join(causes))

    def _causes(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            variable, text = VARIABLES[name], self.given[name]
            if variable.treatment == "refused" and text != variable.harmless:
                yield f"{name}: {variable.meaning}. Unset it."
            try:
                variable.check(text)
            except ValueError as error:
                yield f"{name}: {error}."


def _executors_of(line: CfgLine) -> set[str]:
    """A test has one set of keys for its kernels. That is the one of G, unless all are T."""
    letters = {entry.transfer.executor.letter for entry in line.entries}
    letters |= {SEARCH for entry in line.entries if not entry.sub_executors.value}
    return letters - {"T"} if "G" in letters else letters

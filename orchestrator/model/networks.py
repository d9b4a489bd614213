"""A cluster's NICs form rails, of which some carry data between nodes and some do not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from linkgauge.orchestrator.model.bound_paths import BoundPath, has_verbs, has_verbs_library
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.nccl_nics import choices_of_nccl, taken_by_nccl
from linkgauge.orchestrator.model.nic_choice import AUTO, NicChoice, NicTerm
from linkgauge.orchestrator.model.nic_gaps import GapFiller
from linkgauge.orchestrator.model.nic_rails import NicRail, address_of, joined, matched, place_of
from linkgauge.orchestrator.model.rdma_ports import guid_of, is_rdma_rail, rails_of_ports
from linkgauge.workers.protocol.inventory import Gpu, Inventory, Nic

NicKey = tuple[str, str]
"""A NIC is known by its host and its name."""

_MUCH_SLOWER = 8
"""A network so many times slower than another is for management, as 25 beside 200 Gbit/s."""


class Networks:
    def __init__(self, hosts: Mapping[str, Inventory], gpus: Mapping[str, Sequence[Gpu]]) -> None:
        self._hosts, self._gpus = hosts, gpus
        self.nics: dict[NicKey, Nic] = {
            (host, nic.name): nic for host, own in hosts.items() for nic in own.nics
        }
        self.are_known = any(own.nics or own.interfaces for own in hosts.values())
        """This is false for a cluster that was made up for a dry run."""
        self._chosen: dict[tuple[NicChoice, BoundPath], list[NicRail]] = {}

    @cached_property
    def _matched(self) -> list[NicRail]:
        return matched((host, nic) for (host, _), nic in self.nics.items() if not nic.not_for_data)

    @cached_property
    def _joining_hosts(self) -> list[NicRail]:
        return list(filter(_joins_hosts, self._matched))

    @cached_property
    def _gaps(self) -> GapFiller:
        return GapFiller(self._hosts, self._joining_hosts)

    @cached_property
    def rails(self) -> list[NicRail]:
        """These join two hosts or more, and have the NICs that have dropped off them too."""
        return _in_order(self._gaps.filled(self._joining_hosts))

    @cached_property
    def data_rails(self) -> list[NicRail]:
        return [rail for rail in self.rails if rail not in self._management]

    @cached_property
    def _management(self) -> dict[NicRail, str]:
        """Give the reason for each rail of which every host has a much faster NIC."""
        speeds = {rail: max(map(_gbit_per_s, rail.nics.values())) for rail in self.rails}
        fastest = dict.fromkeys(self._hosts, 0.0)
        of_rdma = max(map(_gbit_per_s, self.rdma_only.values()), default=0.0)
        fastest |= {host: of_rdma for host, _ in self.rdma_only}
        for rail, speed in speeds.items():
            fastest |= {host: max(fastest[host], speed) for host in (*rail.nics, *rail.missing)}
        return {
            rail: f"its network is for management, at {speed:g} Gbit/s beside {others:g}"
            for rail, speed in speeds.items()
            if 0 < speed * _MUCH_SLOWER <= (others := min(fastest[host] for host in rail.nics))
        }

    @cached_property
    def rail_of(self) -> dict[NicKey, NicRail]:
        """A NIC that is alone on its network has a rail to itself here."""
        rails = (*self._matched, *self.rails)
        return {(host, nic.name): rail for rail in rails for host, nic in rail.nics.items()}

    @cached_property
    def rdma_only(self) -> dict[NicKey, Nic]:
        """These RDMA NICs have no address, and are up, or are so on half the hosts with them."""
        found = [
            (key, nic)
            for key, nic in self.nics.items()
            if nic.rdma_device and not nic.not_for_data and key not in self.rail_of
        ]
        return {
            key: nic
            for like in grouped(found, lambda item: item[1].name).values()
            for is_usually_up in [2 * sum(nic.is_up for _, nic in like) >= len(like)]
            for key, nic in like
            if nic.is_up or is_usually_up
        }

    @cached_property
    def _of_ports(self) -> list[NicRail]:
        """Only the `rdma` path can take these rails, since their NICs have no address."""
        return rails_of_ports((host, nic) for (host, _), nic in self.rdma_only.items())

    @cached_property
    def _of_other_ports(self) -> list[NicRail]:
        """These ports have no address, and their own hosts take them not to be for data."""
        nics = ((host, nic) for (host, _), nic in self.nics.items() if nic.not_for_data)
        return rails_of_ports((h, nic) for h, nic in nics if not (nic.part_of or address_of(nic)))

    @cached_property
    def shares_ports(self) -> bool:
        """Tell whether several hosts see one RDMA port, as containers on one machine do."""
        own = {(guid_of(nic), host) for (host, _), nic in self.nics.items() if has_verbs(nic)}
        guids = [guid for guid, _ in own if guid]
        return len(set(guids)) < len(guids)

    @cached_property
    def _rdma_gaps(self) -> GapFiller:
        return GapFiller(self._hosts, [*self._joining_hosts, *_of_several_hosts(self._of_ports)])

    @cached_property
    def fit_for_rdma(self) -> list[NicRail]:
        """These data rails have InfiniBand or RoCE ports, whether or not libibverbs loads."""
        with_addresses = self.chosen(AUTO)
        ports = _of_several_hosts(self._of_ports)
        ports = self._rdma_gaps.filled(ports, None if with_addresses else AUTO)
        return _in_order([*filter(is_rdma_rail, with_addresses), *ports])

    @cached_property
    def over_rdma(self) -> list[NicRail]:
        """`nics: auto` takes these rails over `rdma`, and names the hosts that lack its library."""
        able = {host for host, own in self._hosts.items() if has_verbs_library(own)}
        rails = self.fit_for_rdma if able else ()
        return [rail for rail in rails if 2 * len(able & rail.nics.keys()) >= len(rail.nics)]

    @cached_property
    def taken_over_rdma(self) -> set[NicKey]:
        return {(host, nic.name) for rail in self.over_rdma for host, nic in rail.nics.items()}

    def rdma_nics(self, host: str) -> list[Nic]:
        """Return the NICs of a host that `rdma` may take unasked. Those on rails go first."""
        on_rails = (rail.nics[host] for rail in self.chosen(AUTO, "rdma") if host in rail.nics)
        own = [nic for nic in self._hosts[host].nics if has_verbs(nic) and not nic.part_of]
        up = [nic for nic in own if nic.is_up]
        return list(on_rails) or [nic for nic in up if not nic.not_for_data] or up or own

    @cached_property
    def _choices_of_nccl(self) -> dict[str, list[tuple[str, ...]]]:
        return {h: choices_of_nccl(self._gpus[h], own.nics) for h, own in self._hosts.items()}

    @cached_property
    def taken_by_nccl(self) -> set[NicKey]:
        choices = self._choices_of_nccl.items()
        return {(host, name) for host, own in choices for name in taken_by_nccl(own)}

    @cached_property
    def nic_of_gpu(self) -> dict[tuple[str, str], str]:
        """A GPU, known by its host and its UUID, has the NIC that NCCL is sure to take for it."""
        return {
            (host, gpu.uuid): names[0]
            for host, choices in self._choices_of_nccl.items()
            for gpu, names in zip(self._gpus[host], choices, strict=True)
            if len(names) == 1
        }

    @cached_property
    def not_for_data(self) -> dict[NicKey, str]:
        """Say why each NIC that a survey leaves out carries no data between these hosts."""
        return {key: why for key, nic in self.nics.items() if (why := self._why_not(key, nic))}

    def _why_not(self, key: NicKey, nic: Nic) -> str | None:
        rail = self.rail_of.get(key)
        if rail in self.rails:
            return self._management.get(rail)
        if nic.not_for_data:
            return nic.not_for_data
        if key in self.rdma_only:
            is_taken = key in self.taken_over_rdma or key in self.taken_by_nccl
            is_for_data = is_taken or not nic.is_up or len(self._hosts) == 1
            return None if is_for_data else "it has no address, so only MPI or NCCL can use it"
        if not rail:
            return "it has no address" if nic.is_up else "it is down, and has no address"
        if len(rail.nics) > 1:
            return "other hosts have the same address"
        return "no other host is on its network" if len(self._hosts) > 1 else None

    def counterpart(self, host: str, name: str, other_host: str) -> str | None:
        """Name the NIC that another host has on the same rail."""
        chosen = (rail for own in self._chosen.values() for rail in own)
        rails = (*chosen, *self.rails, *self._of_ports)
        found = (rail.name_on(other_host) for rail in rails if rail.name_on(host) == name)
        return next(filter(None, found), None)

    def chosen(self, choice: NicChoice, path: BoundPath = "tcp") -> list[NicRail]:
        """Return the rails that a plan asks for. A host with none of them is missing on each."""
        if (choice, path) not in self._chosen:
            rails = joined(self._named(choice.terms, path)) if choice.terms else self._all(path)
            gaps = self._gaps if path == "tcp" else self._rdma_gaps
            rails = _in_order(gaps.filled(rails, choice))
            shared = [rail for rail in rails if len(rail.nics) + len(rail.missing) > 1]
            self._chosen[choice, path] = shared or rails
        return self._chosen[choice, path]

    def _all(self, path: BoundPath) -> list[NicRail]:
        """RDMA takes ports that are not for data only if there are no others."""
        if path == "tcp":
            return self.data_rails
        rails = [*filter(_has_a_port, self.data_rails), *_of_several_hosts(self._of_ports)]
        return rails or _of_several_hosts(self._of_other_ports)

    def _named(self, terms: Sequence[NicTerm], path: BoundPath) -> list[NicRail]:
        """A term chooses the rail where it matches the most NICs, and any where over half."""
        usual, others = self._matched, self._others
        if path == "rdma":
            usual = [*filter(_has_a_port, usual), *self._of_ports]
            others = [*filter(_has_a_port, others), *self._of_other_ports]
        found: dict[NicRail, None] = {}
        for term in terms:
            counts = _matches(term, usual) or _matches(term, others)
            mostly = [rail for rail, count in counts.items() if 2 * count > len(rail.nics)]
            found |= dict.fromkeys([*mostly, *(rail for rail, _ in counts.most_common(1))])
        return list(found)

    @cached_property
    def _others(self) -> list[NicRail]:
        """These are used only by a term that matches nothing else."""
        return matched((host, nic) for host, nic in self.interfaces() if nic.not_for_data)

    def interfaces(self) -> Iterator[tuple[str, Nic]]:
        """Yield each NIC with its host, and then the other interfaces, such as lo and eth0:1.

        A run of format 1 knows only those.
        """
        yield from ((host, nic) for (host, _), nic in self.nics.items())
        for host, own in self._hosts.items():
            for name, address in own.interfaces.items():
                if (host, name) not in self.nics:
                    yield host, Nic(name, (address,), not_for_data="it is not a NIC")


def _joins_hosts(rail: NicRail) -> bool:
    """Every host may have the same private address, on a network of its own."""
    addresses = map(address_of, rail.nics.values())
    first = next(addresses)
    return any(address != first for address in addresses)


def _of_several_hosts(rails: Iterable[NicRail]) -> list[NicRail]:
    return [rail for rail in rails if len(rail.nics) > 1]


def _has_a_port(rail: NicRail) -> bool:
    return any(map(has_verbs, rail.nics.values()))


def _matches(term: NicTerm, rails: Iterable[NicRail]) -> Counter[NicRail]:
    return Counter(rail for rail in rails for nic in rail.nics.values() if term.matches(nic))


def _gbit_per_s(nic: Nic) -> float:
    """Go by what a NIC could do, so that a link which has come up slow is not left out for it."""
    return nic.max_gbit_per_s or nic.gbit_per_s or 0.0


def _in_order(rails: Iterable[NicRail]) -> list[NicRail]:
    return sorted(rails, key=lambda rail: place_of(rail.usual))

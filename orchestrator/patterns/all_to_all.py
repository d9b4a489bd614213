"""`all_to_all`."""

from collections.abc import Iterator
from itertools import permutations
from typing import Annotated, get_args

from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.engine import Pairwise
from linkgauge.orchestrator.plan.fields import one_of
from linkgauge.workers.ops import Mode


class AllToAll(Pairwise):
    """Every device sends to every other device, all at once. One that is alone sends to itself."""

    mode: Annotated[Mode, one_of(*get_args(Mode))] = "copy"

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        yield self.step(
            self.transfer(src, dst, self.mode)
            for devices in self.groups(cluster, self.scope)
            for src, dst in (permutations(devices, 2) if devices[1:] else [(devices[0],) * 2])
        )

"""A step's condition says under what load, or for what purpose, it ran."""

from typing import Literal

Condition = Literal[
    "alone",
    "concurrent",
    "isolated",
    "together",
    "retest",
    "trial",
    "paced",
    "across",  # Its flows go from one rail to another, to cross cables that like NICs do not.
    "load",  # Its flows fill the uplinks of switches, and so share them on purpose.
    "probe",  # Its flows were chosen to clear or convict cables and switches.
    "without_faulty",  # Its collective runs again without the hosts or GPUs that were at fault.
    "held",  # The workload runs beside traffic that holds its SMs or cores, and moves nothing.
    "held_apart",  # So it does here, with those SMs set apart.
    "moving_apart",  # The traffic moves its bytes on SMs that are set apart.
    "pilot",  # Such holding traffic is timed, to learn how long it waits for its SMs.
    "tried",  # Both sides run in rounds, with a setting that the search tries.
    "confirmed",  # They do so afresh, with one of the best settings or in turn.
]

TRIALS = ("trial", "paced")
"""Under these values of `condition`, an op only tries out its NICs, and has no rate."""
FOR_CABLES = ("across", "load", "probe")
"""Under these, a rate is evidence on cables and switches, and no measurement of a pair of hosts."""
RETESTS = ("retest", "probe", "without_faulty", *TRIALS)
"""Steps with these conditions are not of the plan, and their rows have the role `retest`."""
CONTROLS = ("held", "held_apart", "moving_apart", "pilot")
"""`explain` adds steps with these conditions to a study."""
TUNING = ("tried", "confirmed")
"""`tune` adds steps with these. Their times are those of whole rounds, so they have no rates."""
UNPLANNED = (*RETESTS, *CONTROLS, *TUNING)
"""Which steps have these conditions depends on what was measured before them."""

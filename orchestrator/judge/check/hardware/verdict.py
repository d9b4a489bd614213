"""The checks of hardware run from here, first those of GPUs and then those of NICs."""

from itertools import product

import polars as pl

from linkgauge.orchestrator.judge.check.hardware import gpus, link_counters
from linkgauge.orchestrator.judge.check.hardware.census import check_census
from linkgauge.orchestrator.judge.check.hardware.congestion import (
    CONGESTION_METRICS,
    check_congestion,
)
from linkgauge.orchestrator.judge.check.hardware.domains import check_domains
from linkgauge.orchestrator.judge.check.hardware.expected_nics import check_expected_nics
from linkgauge.orchestrator.judge.check.hardware.fallbacks import check_fallbacks
from linkgauge.orchestrator.judge.check.hardware.gpu_memory import check_remapped_rows
from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses
from linkgauge.orchestrator.judge.check.hardware.nic_descriptions import check_descriptions
from linkgauge.orchestrator.judge.check.hardware.nic_ratings import check_ratings
from linkgauge.orchestrator.judge.check.hardware.peer_links import check_unlinked_gpus
from linkgauge.orchestrator.judge.check.hardware.rdma_retries import RETRY_METRICS, check_retries
from linkgauge.orchestrator.judge.check.hardware.unread_counters import note_unread_counters
from linkgauge.orchestrator.judge.check.limits.sides import ROWS_OF_SIDE, limit_of
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.results.counters.errors import ERROR_METRICS, ranges_of, rises_of
from linkgauge.orchestrator.results.query import Results

EVENT_METRICS = (*ERROR_METRICS, *link_counters.EVENT_METRICS, *RETRY_METRICS)


def check_hardware(results: Results, found: Judgement) -> None:
    """Run this after the other checks, since it leaves out what their findings explain."""
    check_fallbacks(results, found)
    check_domains(results.device_index, found)
    if results.tests:
        sides = product(results.tests, ROWS_OF_SIDE)
        wanted = (limit_of(test, side, "gpus_per_host") or 0 for test, side in sides)
        gpus.check_gpu_counts(results.devices, max(wanted), found)
    check_census(results, found)
    check_remapped_rows(results, found)
    gpus.check_links(results.device_index, found)
    check_unlinked_gpus(results.device_index, found)
    _check_nics_and_counters(results, found)


def _check_nics_and_counters(results: Results, found: Judgement) -> None:
    ranges = ranges_of(results, (*EVENT_METRICS, *CONGESTION_METRICS))
    is_congestion = pl.col("metric").is_in(CONGESTION_METRICS)
    ranges, congestion = ranges.filter(~is_congestion), ranges.filter(is_congestion)
    rises = rises_of(results, ranges)
    nics = NicClasses(results, needs_traffic=link_counters.needs_traffic(ranges))
    check_expected_nics(results, nics, found)
    check_descriptions(nics, results.devices, found)
    link_counters.check_nic_counters(results, nics, rises, found)
    check_retries(results, nics, ranges, rises, found)
    link_counters.check_gpu_counters(results, ranges, rises, found)
    link_counters.note_other_rises(nics, results.device_index, rises, found)
    note_unread_counters(results, nics, found)
    check_ratings(results, nics, found)
    check_congestion(nics, congestion, found)

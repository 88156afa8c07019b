"""Checks a cluster's backup policy and maintenance window."""

import re

from reconcilers.alloydb.adapters.validation import Errors, choice_errors, label_errors
from reconcilers.alloydb.admin.fields import seconds
from reconcilers.alloydb.types import AutomatedBackupPolicy, ClusterSpec, TimeOfDay
from reconcilers.api import FieldError

DAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
_DURATION = re.compile(r"[0-9]{1,11}(\.[0-9]{1,9})?s")


def maintenance_errors(spec: ClusterSpec) -> Errors:
    path = "spec.maintenanceUpdatePolicy.maintenanceWindows"
    windows = (spec.maintenance_update_policy and spec.maintenance_update_policy.maintenance_windows) or ()
    if len(windows) > 1:
        yield FieldError(path, f"has {len(windows)} windows, and AlloyDB allows one")
    elif windows:
        yield from choice_errors(f"{path}[0].day", windows[0].day, DAYS)
        yield from _whole_hour(f"{path}[0].startTime", windows[0].start_time)


def backup_policy_errors(policy: AutomatedBackupPolicy, location: str) -> Errors:
    path = "spec.automatedBackupPolicy"
    yield from _duration(f"{path}.backupWindow", policy.backup_window, 300)
    yield from label_errors(f"{path}.labels", policy.labels or {})
    if policy.location not in (None, location):
        yield FieldError(f"{path}.location", f"must be the cluster's own location, {location}")
    if policy.time_based_retention is not None:
        period = policy.time_based_retention.retention_period
        yield from _duration(f"{path}.timeBasedRetention.retentionPeriod", period, 1)
        if policy.quantity_based_retention is not None:
            yield FieldError(f"{path}.quantityBasedRetention", "cannot be set with timeBasedRetention")
    if (schedule := policy.weekly_schedule) is None:
        return
    # The service fills an empty list with its default, which would then differ for ever.
    if schedule.days_of_week == ():
        yield FieldError(f"{path}.weeklySchedule.daysOfWeek", "is empty; name a day, or remove the field")
    if not schedule.start_times:
        yield FieldError(f"{path}.weeklySchedule.startTimes", "needs at least one time")
    for index, day in enumerate(schedule.days_of_week or ()):
        yield from choice_errors(f"{path}.weeklySchedule.daysOfWeek[{index}]", day, DAYS)
    for index, time in enumerate(schedule.start_times or ()):
        yield from _whole_hour(f"{path}.weeklySchedule.startTimes[{index}]", time)


def _duration(path: str, text: str | None, least: int) -> Errors:
    if text is None:
        return
    if not _DURATION.fullmatch(text):
        yield FieldError(path, f"{text!r} is no duration; write seconds, such as 3600s")
    elif seconds(text) < least:
        yield FieldError(path, f"{text} is too short; write at least {least}s")


def _whole_hour(path: str, time: TimeOfDay | None) -> Errors:
    if time is None:
        yield FieldError(path, "is required")
    elif not 0 <= time.hours <= 23 or time.minutes or time.seconds or time.nanos:
        yield FieldError(path, "must be a whole hour: hours from 0 to 23, and the rest 0")

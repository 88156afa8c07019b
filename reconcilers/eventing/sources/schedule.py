"""Pure: when a PingSource ticks. Schedules are written as Knative takes them, and times are Unix seconds."""

import re
from datetime import datetime
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S+)\s+(.*)", re.DOTALL)
_LONGEST = 512
_EXAMPLE = (
    'write five fields, such as "*/5 * * * *", or six with the seconds first, or a descriptor such as @hourly'
)


class BadSchedule(ValueError):
    pass


class Schedule:
    """On the days when the clock changes, a fixed time of day ticks once, as in Debian's cron."""

    def __init__(self, text: str, timezone: str) -> None:
        text = text.strip()
        if prefixed := _ZONE_PREFIX.fullmatch(text):
            if timezone:
                raise BadSchedule("names a time zone, and so does spec.timezone; keep only spec.timezone")
            timezone, text = prefixed.groups()
        self._zone = _zone(timezone)
        if text.lower().startswith("@every"):
            raise BadSchedule('@every has no fixed ticks; write a schedule such as "*/5 * * * *"')
        fields = _DESCRIPTORS.get(text.lower(), text).replace("?", "*").split()
        if len(fields) not in (5, 6) or len(text) > _LONGEST:
            raise BadSchedule(f'"{text[:80]}" is no schedule; {_EXAMPLE}')
        *seconds, minute, hour, day, month, weekday = fields
        # For Knative, a day field with a step is a restriction. Either of two restricted day fields is enough.
        day, weekday = re.sub(r"^\*/(?!1$)", "1-31/", day), re.sub(r"^\*/(?!1$)", "0-6/", weekday)
        # Its weekdays end with Saturday, where cronsim's end with a second Sunday.
        weekday = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", weekday)
        # The seconds are kept apart, since with six fields cronsim would skip or repeat a tick as the clock changes.
        self._minutes = " ".join((minute, hour, day, month, weekday))
        try:
            self._seconds = sorted(
                CronSim(" ".join((*seconds, self._minutes)), datetime.now(self._zone)).seconds
            )
            next(CronSim(self._minutes, datetime.now(self._zone)))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never ticks"
            raise BadSchedule(f'"{text[:80]}" is no schedule ({cause}); {_EXAMPLE}') from None

    def tick_after(self, moment: float) -> int:
        """The first tick that is later than `moment`."""
        this_minute = int(moment // 60 * 60)
        minute = _first_minute(self._minutes, self._zone, this_minute)
        later = next((minute + second for second in self._seconds if minute + second > moment), None)
        return later or _first_minute(self._minutes, self._zone, this_minute + 60) + self._seconds[0]


@lru_cache(maxsize=1024)
def schedule_of(text: str, timezone: str) -> Schedule:
    """Raises BadSchedule, with the way to write it."""
    return Schedule(text, timezone)


@lru_cache(maxsize=4096)
def _first_minute(fields: str, zone: ZoneInfo, earliest: int) -> int:
    ticks = (int(each.timestamp()) for each in CronSim(fields, datetime.fromtimestamp(earliest - 1, zone)))
    # In an hour that repeats, cronsim may name a time of its first round.
    return next(each for each in ticks if each >= earliest)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if name != "localtime"}


def _zone(name: str) -> ZoneInfo:
    if not name:
        return ZoneInfo("UTC")
    if (known := _zone_names().get(name.strip().lower())) is None:
        raise BadSchedule(f'"{name[:80]}" is not in the tz database; write a name such as Europe/Berlin')
    return ZoneInfo(known)

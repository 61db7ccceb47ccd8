"""What a timing run does once it has the machine to itself: which switches are in force at which step."""

import json
from dataclasses import asdict, dataclass, field

from .settings import StepUnit

STEPS_BESIDE_OTHERS = 2  # they load kernels and compile, which takes long and is not timed
FEWEST_WARMUP_STEPS = STEPS_BESIDE_OTHERS + 1  # the next one starts on an idle GPU


@dataclass(frozen=True)
class Switches:
    """Flags and variables to put in force in a live process. With none, the script's own are in force."""

    name: str
    flags: dict[str, bool] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    replacements: bool = False


@dataclass(frozen=True)
class Schedule:
    """Blocks of steps, each with one setting. A round has one block for each setting. Steps count from 0 here."""

    settings: tuple[Switches, ...]
    order: tuple[int, ...]  # the index of each block's setting
    first: int  # the step with which the first block begins
    length: int  # of a block. Its first step starts on an idle GPU.
    unit: StepUnit  # of these steps. A script that evaluates first is counted in a weaker one until it trains.

    @property
    def end(self) -> int:
        return self.first + self.length * len(self.order)

    @property
    def second_round(self) -> int:
        return self.first + self.length * len(self.settings)

    def setting_at(self, step: int) -> Switches | None:
        return self.settings[self.order[(step - self.first) // self.length]] if self.first <= step < self.end else None

    def steps_of(self, block: int) -> range:
        start = self.first + block * self.length
        return range(start, start + self.length)


@dataclass(frozen=True)
class TimingPlan:
    """It is handed over late, because a timing run starts up before the compared runs have shown what it needs."""

    steps: int | None  # stop the script after so many
    schedule: Schedule | None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "TimingPlan":
        data = json.loads(text)
        if schedule := data["schedule"]:
            schedule = Schedule(**schedule | {"settings": tuple(Switches(**one) for one in schedule["settings"])})
        return TimingPlan(data["steps"], schedule)

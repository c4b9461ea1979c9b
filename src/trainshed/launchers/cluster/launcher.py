"""The launcher. The head is an ssh host whose worker is an elastic agent; the other nodes run only
that agent. All are started from here, so they need no ssh access to each other."""

from contextlib import suppress
from typing import Any

from pydantic import Field

from trainshed.config.schema import RunConfig
from trainshed.errors import RunError, UserError
from trainshed.hardware.choice import Choice
from trainshed.hardware.network import listening_only_on, without_interfaces
from trainshed.hardware.probe import Machine
from trainshed.launchers.cluster.distribution import Recruit, check_all, recruit
from trainshed.launchers.cluster.inventory import Entry, read_inventory, refuse_public_addresses
from trainshed.launchers.cluster.job import ClusterJob
from trainshed.launchers.cluster.on_node import AGENT, agent_plan
from trainshed.launchers.cluster.posts import Post, on_each
from trainshed.launchers.cluster.shards import pack
from trainshed.launchers.local import choose_for, require_data
from trainshed.launchers.plan import Place, Plan
from trainshed.launchers.remote.job import Errand, Interrupted, Sender, Unreachable
from trainshed.launchers.remote.site import HostSettings, variables
from trainshed.launchers.ssh import recent_survey, start_at
from trainshed.report import phases
from trainshed.runs.directory import RunDir
from trainshed.runs.nodes import Meeting, Node, Sync

Roll = list[tuple[Entry, Machine]]  # the nodes that answer; the first is the head


class Cluster(Sender):
    class Config(HostSettings, Sync):
        nodes: Any = None  # read by inventory.py, and only here: the head lacks the file
        node_timeout: float = Field(30, ge=3)
        port: int | None = Field(None, ge=1024, le=65535)
        allow_public: bool = False
        patience: float = Field(600, ge=0)

    def __init__(self, config: Config) -> None:
        self.config = config

    def plan(self, config: RunConfig, run: RunDir) -> Plan:
        self._refuse_the_unworkable(config)
        roll, missing = self._call_roll()
        if missing and config.dry_run:  # it is also for machines that have not been rented yet
            lenient = config.hardware.model_copy(update={"strict": False})
            guess = [(entry, Machine(1, 0)) for entry in read_inventory(self.config.nodes)]
            plan = self._plan(config.model_copy(update={"hardware": lenient}), run, guess)
            return plan.unprobed(config, "\n".join(missing))
        if missing and not (roll and run.has_begun()):  # a run that has begun takes what is left
            raise Unreachable("\n".join(missing))
        return self._plan(config, run, roll)

    def _plan(self, config: RunConfig, run: RunDir, roll: Roll) -> Plan:
        hardware = _head_hardware(config, run, roll)
        head, *others = (self._agent_command(entry, run) for entry, _ in roll)
        return Plan(
            launcher="cluster",
            host=roll[0][0].host,
            hardware=hardware,
            first=others,
            command=head,
            env=without_interfaces(hardware.environment()),
        )

    def _agent_command(self, entry: Entry, run: RunDir) -> list[str]:
        python = entry.settings(self.config).python or "python"
        return [*self.config.reach(entry.host).ssh_command(), python, "-m", AGENT, run.path.name]

    def places(self, config: RunConfig) -> list[Place]:
        """The whole cluster is one place."""
        roll, missing = self._call_roll()
        if not roll:
            raise Unreachable("\n".join(missing))
        return [Place(config.launcher, roll[0][1])]

    def send(self, config: RunConfig, run: RunDir, errand: Errand) -> None:
        self._freeze_inventory(run)
        roll, missing = self._call_roll()
        if not roll:
            raise Unreachable("\n".join(missing))
        for problem in missing:
            errand.say(f"Warning: {problem} Going on without it.")
        hardware = _head_hardware(config, run, roll)
        errand.say(f"Phase 1/4, distribute: checking {', '.join(e.host for e, _ in roll)}.")
        recruits = on_each(lambda each: recruit(each[0], self.config, config, run, errand), roll)
        check_all(
            recruits,
            self.config.port or 0,
            self.config.node_timeout,
            allow_public=self.config.allow_public,
        )
        shards = pack(config, run, hardware, errand)
        config = config.model_copy(update={"batch_size": hardware.batch_size})

        def supply(each: Recruit) -> RunConfig:
            own = config if each is recruits[0] else config.model_copy(update={"init_from": None})
            own = each.supply(own, shards, errand)
            each.post.ask("install", own.dump())  # on the head too: it may have been a plain node
            return own

        on_head = on_each(supply, recruits)[0]
        errand.say(phases.checks({each.entry.host: each.record() for each in recruits}))
        self._start(recruits, on_head, run, errand)

    def _start(
        self, recruits: list[Recruit], config: RunConfig, run: RunDir, errand: Errand
    ) -> None:
        head, *others = (each.post for each in recruits)
        for each in recruits:
            each.post.env = self._environment(each, recruits, config.launcher.grace)
        errand.say(f"The head is {head.name}, in {head.site.folder_of(run)}")
        folder, settings = head.site.send_run(run), self.config
        more = {"patience": settings.patience, "env": settings.env}
        ClusterJob.record_at(
            run, "cluster", head.site, folder, nodes=[post.dump() for post in others], **more
        )
        secrets = variables(config, settings.env)
        start_at(head.site, folder, config, run, secrets | head.env)

        def start(post: Post) -> None:
            with suppress(UserError, RunError, Interrupted):  # the follower tries again, and tells
                post.ask("tend", secrets | post.env)

        on_each(start, others)

    def _environment(self, me: Recruit, recruits: list[Recruit], grace: float) -> dict[str, str]:
        head, settings = recruits[0], self.config
        node = Node(
            name=me.entry.host,
            head=me is head,
            weight=me.entry.weight,
            sync=Sync(**settings.model_dump(include=set(Sync.model_fields))),
            address=me.facts.address,
            meeting=Meeting(
                address=head.facts.address,
                port=head.facts.port,
                names=[each.entry.host for each in recruits],
                timeout=settings.node_timeout,
                grace=grace,
            ),
            checks={each.entry.host: each.record() for each in recruits} if me is head else {},
        )
        quiet = {"TORCH_CPP_LOG_LEVEL": "ERROR"}  # or each lost connection prints a stack
        return node.environment() | listening_only_on(me.facts.interface) | quiet

    def plan_on_arrival(self, config: RunConfig, run: RunDir) -> Plan:
        require_data(config)
        return agent_plan(config, run)

    def _refuse_the_unworkable(self, config: RunConfig) -> None:
        settings = self.config
        variables(config, settings.env)
        if not settings.allow_public:
            refuse_public_addresses(read_inventory(settings.nodes))
        if config.folds:
            raise UserError(
                "launcher=cluster trains one model, and data.folds makes several. Use "
                "launcher=ssh, or train each fold as a run of its own with data.fold=N."
            )
        if settings.sync == "ddp" and (settings.outer_lr, settings.outer_momentum) != (1, 0):
            raise UserError(
                "launcher.outer_lr and launcher.outer_momentum need launcher.sync=local_sgd."
            )

    def _call_roll(self) -> tuple[Roll, list[str]]:
        """The nodes that answer, and what is wrong with the others."""

        def ask(entry: Entry) -> tuple[Entry, Machine] | str:
            try:
                workdir = entry.settings(self.config).workdir
                return entry, recent_survey(self.config.reach(entry.host), workdir).machine
            except Unreachable as error:
                return str(error)

        answers = on_each(ask, read_inventory(self.config.nodes))
        missing = [answer for answer in answers if isinstance(answer, str)]
        return [answer for answer in answers if not isinstance(answer, str)], missing

    def _freeze_inventory(self, run: RunDir) -> None:
        """So that config.yaml is enough to resume, from any folder."""
        if isinstance(self.config.nodes, str):
            stored, entries = run.config(), read_inventory(self.config.nodes)
            nodes = [entry.model_dump(exclude_none=True) for entry in entries]
            launcher = stored.launcher.model_copy(update={"nodes": nodes})
            run.write_config(stored.model_copy(update={"launcher": launcher}))


def _head_hardware(config: RunConfig, run: RunDir, roll: Roll) -> Choice:
    """With `batch_size=auto`, the batch is that of the strongest node."""

    def choose(config: RunConfig, entry: Entry, machine: Machine) -> Choice:
        try:
            return choose_for(entry.config(config), run, machine)
        except UserError as error:
            raise UserError(f"On {entry.host}: {error}") from None

    size = max(choose(config, *node).batch_size for node in roll)
    return choose(config.model_copy(update={"batch_size": size}), *roll[0])

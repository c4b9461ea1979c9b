"""The `docker run` command of a run. The user's variables go by name, so it holds no secret."""

import hashlib
import os
import re
import resource
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from pydantic import Field

from trainshed.config.identity import flatten
from trainshed.config.parts import Settings
from trainshed.config.paths import is_here, is_project, located, map_paths, named_paths
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import REFERENCE, expand, references_in, scrubber
from trainshed.contract.launcher import Plan
from trainshed.errors import UserError
from trainshed.files.walk import is_glob, root_of
from trainshed.hardware.choice import Choice
from trainshed.hardware.probe import probe
from trainshed.launchers.docker.engine import Engine, find_engine, image_id, try_container
from trainshed.launchers.docker.mounts import Mount, csv_field, mounts_for
from trainshed.launchers.local import foresee_hardware, worker_command
from trainshed.launchers.remote.selection import PACKAGE, CodeSelection, select, selection_key
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import cache_folder, outputs_folder, slug
from trainshed.supervisor.checks import require_data

INSIDE = ["-P", "-m", "trainshed.launchers.docker.inside"]
# These would give the container the whole machine, or take it from its supervisor.
REFUSED = re.compile(
    r"--(privileged|detach|tty|name|restart|rm|interactive|entrypoint)(=.*)?|-[iP]*[dt][idtP]*"
)
ALWAYS_FORWARDED = re.compile(
    r"(NCCL|TORCH_NCCL|TORCH_DISTRIBUTED|PYTORCH|POLARS)_.*"
    r"|CUDA_LAUNCH_BLOCKING|CUBLAS_WORKSPACE_CONFIG|HF_(TOKEN|ENDPOINT|HUB_OFFLINE)|TZ"
)
# Credentials go only to a run whose data lies in that cloud.
PREFIXES = {
    **dict.fromkeys(("s3", "s3a"), "AWS_"),
    **dict.fromkeys(("gs", "gcs"), "GOOGLE_"),
    **dict.fromkeys(("az", "abfs", "abfss"), "AZURE_"),
}
USUAL_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json",
}
NAMES_A_FILE = re.compile(r".*_(FILE|BUNDLE|APPLICATION_CREDENTIALS)")


class Docker:
    class Config(Settings):
        image: str
        options: list[str] = Field([])
        in_process: bool = False  # debug=... sets it; a container cannot do that

    def __init__(self, config: Config) -> None:
        self.config = config
        _refuse_bad_words(config.image, config.options)

    def plan(self, config: RunConfig, run: RunDir) -> Plan:
        """Unless it is for a dry run, a short container first proves that this one can start."""
        require_data(config)
        engine = None if config.dry_run else find_engine()
        hardware = self._choose(config, run, engine)
        env, name = _environment(hardware), container_name(run)
        new = _new_folders(config)
        writable = [run.path, cache_folder(), *new]
        # A run that has begun no longer needs the weights that it started from.
        weights = [config.init_from] if config.init_from and not run.has_begun() else []
        mounts = _mounts([config], writable, weights)
        options = [*_devices(hardware, engine), *_user(engine), *_variables([config], env)]
        own = [f"--name={name}", "--label=trainshed", f"--workdir={_workdir(config)}"]
        worker = worker_command(config, run, hardware)
        inside = [*INSIDE, "python", *worker[1:]]
        return Plan(
            launcher="docker",
            hardware=hardware,
            command=[*self._python([*own, *options], mounts), *inside],
            env=env,
            stop=["docker", "kill", "--signal=TERM", name],
            cleanup=["docker", "rm", "--force", name],
            folders=[str(folder) for folder in (_home(), *new)],
            packages=self._packages(options, mounts) if engine else {},
        )

    def check_command(self, configs: Sequence[RunConfig], here: list[str]) -> list[str] | None:
        """The image checks configs. A dry run needs no engine, so it checks here or not at all."""
        if configs[0].dry_run:
            return here if find_spec("torch") else None
        options = [*_user(find_engine()), *_variables(configs, {})]
        mounts = _mounts(configs, [cache_folder()])
        self._packages(options, mounts)
        _home().mkdir(parents=True, exist_ok=True)
        options.append(f"--workdir={_workdir(configs[0])}")
        return [*self._python(options, mounts), *here[1:]]

    def _python(self, options: list[str], mounts: list[Mount]) -> list[str]:
        return [
            *("docker", "run", "--rm", "--init", "--pull=never"),
            "--interactive",  # the input closes when the supervisor dies, and the container ends
            "--log-driver=none",  # train.log has the output, with its secrets blanked out
            *options,
            *(mount.option() for mount in mounts),
            *self.config.options,
            *("--entrypoint=python", self.config.image),
        ]

    def _packages(self, options: list[str], mounts: list[Mount]) -> dict[str, str]:
        """For provenance.json. The libraries are the image's, and trainshed is the mounted one."""
        image = self.config.image
        identity = f"{image} {image_id(image)}"
        existing = [mount for mount in mounts if mount.source and mount.source.exists()]
        versions = try_container(self._python(options, existing), image)
        return {"image": identity} | versions | {"trainshed": metadata.version("trainshed")}

    def _choose(self, config: RunConfig, run: RunDir, engine: Engine | None) -> Choice:
        machine = probe()
        if engine and 0 < engine.cores < machine.cores:
            machine = replace(machine, cores=engine.cores)
        hardware = foresee_hardware(config, run, machine)
        notes = [*hardware.notes, *(w for each in code_to_mount(config) for w in each.warnings())]
        if self.config.in_process:
            notes.append("The worker runs in a container, so breakpoint() does not work.")
        if config.dry_run and not find_spec("torch"):
            notes.append("torch is not installed here, so model.* and data.* were not checked.")
        return hardware.model_copy(update={"notes": tuple(notes)})


def container_name(run: RunDir) -> str:
    """One name for each folder. Its lock is held, so a container of that name is a stale one."""
    digest = hashlib.sha256(os.fsencode(run.path.resolve())).hexdigest()[:8]
    return f"trainshed-{slug(run.path.name)}-{digest}"


def _refuse_bad_words(image: str, options: list[str]) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]*", image):
        raise UserError(f"launcher.image={image} is no image's name. Write NAME or NAME:TAG.")
    scrub = scrubber()
    for word in options:
        if REFERENCE.search(word) or scrub(word) != word:
            raise UserError(
                "launcher.options holds a secret, which any user of this machine could read. "
                "Export the variable, and pass its name alone: --env=NAME."
            )
        if REFUSED.fullmatch(word):
            raise UserError(
                f"launcher.options cannot hold {word}: the launcher names, attaches and removes "
                "the container itself, and never runs it privileged. Leave it out."
            )


def _home() -> Path:
    """In the cache, so that downloaded weights outlast the container."""
    return cache_folder() / "home"


def _workdir(config: RunConfig) -> Path:
    if config.work_dir:
        return Path(config.work_dir)
    return Path.cwd() if str(Path.cwd()) in config.python_path else _home()


def _shared_folders(config: RunConfig) -> list[Path]:
    """A Lightning project downloads and writes into its own folder, and into any that it names."""
    if not config.work_dir:
        return []
    top = Path(config.work_dir)
    roots = [root_of(path) for path in _project_paths(config) if is_here(path)]
    others = (root for root in roots if not root.resolve().is_relative_to(top.resolve()))
    return [top, *(root for root in others if not root.is_relative_to(outputs_folder()))]


def _new_folders(config: RunConfig) -> list[Path]:
    """Those that a project names outside its own. Docker mounts only what exists."""
    paths = {key: located(config, text) for key, text in named_paths(config).items()}
    return [
        Path(path)
        for key, path in paths.items()
        if not (is_here(path) or is_glob(path) or Path(path).is_relative_to(_workdir(config)))
        and (key.lower().endswith(("dir", "root")) or _may_be_a_folder(Path(path)))
    ]


def _may_be_a_folder(path: Path) -> bool:
    return not path.suffix and len(path.parts) > 2 and path.parent.is_dir()


def _project_paths(config: RunConfig) -> list[str]:
    return [located(config, text) for text in named_paths(config).values()]


def code_to_mount(config: RunConfig) -> list[CodeSelection]:
    return select([path for path in map(Path, config.python_path) if path.is_dir()], config)


def _mounts(
    configs: Sequence[RunConfig], writable: list[Path], more: Sequence[str] = ()
) -> list[Mount]:
    files = [
        text for c in configs for text in (*_data_locations(c), *_credential_files(c).values())
    ]
    data = [text for text in dict.fromkeys([*files, *more]) if text.startswith("/")]
    code: dict[Path, set[str]] = {}
    for config in {selection_key(config): config for config in configs}.values():
        for selection in code_to_mount(config):
            code.setdefault(selection.root, set()).update(selection.goes)
    shared = [folder for config in configs for folder in _shared_folders(config)]
    if (target := _package_inside()) == PACKAGE:
        return mounts_for(writable, [*data, str(PACKAGE)], code, shared)
    return [*mounts_for(writable, data, code, shared), Mount(PACKAGE, target)]


def _package_inside() -> Path:
    """Not in site-packages: a mounted .venv would put its libraries before the image's."""
    is_installed = (PACKAGE / "conf").is_dir()
    return Path("/opt/mounted/trainshed") if is_installed else PACKAGE


def _environment(hardware: Choice) -> dict[str, str]:
    """This machine's interfaces do not exist inside, and all the ranks share one container."""
    env = hardware.environment()
    loopback = {"NCCL_SOCKET_IFNAME": "=lo", "GLOO_SOCKET_IFNAME": "lo"}
    return env | {name: loopback[name] for name in loopback if name in env or name in os.environ}


def _variables(configs: Sequence[RunConfig], env: dict[str, str]) -> list[str]:
    values = env | {
        "HOME": str(_home()),
        "USER": "trainshed",  # torch asks for a name, and the image has none for this uid
        "PYTHONPATH": str(_package_inside().parent),
        "TRAINSHED_OUTPUTS": str(outputs_folder()),
    }
    for config in configs:
        values |= _credential_files(config)
    names = dict.fromkeys(name for c in configs for name in _forwarded(c) if name not in values)
    return [f"--env={word}" for word in (*(f"{k}={v}" for k, v in values.items()), *names)]


def _devices(hardware: Choice, engine: Engine | None) -> list[str]:
    """A rootless engine cannot raise a limit above the user's own."""
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] if engine and engine.rootless else -1
    options = ["--shm-size=8g", f"--ulimit=memlock={memlock}", "--cap-add=SYS_NICE"]
    if uuids := ",".join(gpu.uuid for gpu in hardware.gpus):
        options.append(f"--gpus={csv_field(f'device={uuids}')}")
    return options


def _user(engine: Engine | None) -> list[str]:
    if engine and engine.rootless:  # there, root inside is the user outside
        return ["--user=0:0"]
    groups = sorted(set(os.getgroups()) - {os.getgid()})  # shared data is often a group's
    return [f"--user={os.getuid()}:{os.getgid()}", *(f"--group-add={gid}" for gid in groups)]


def _data_locations(config: RunConfig) -> list[str]:
    """The data's paths and URLs, with those that the config holds as secrets."""
    if is_project(config):
        values = flatten({"model": config.dump()["model"], "data": config.data.settings})
        texts = (str(expand(str(value))) for value in values.values())
        return [*_project_paths(config), *(text for text in texts if re.match(r"\w+://", text))]
    found: list[str] = []

    def note(_: str, text: str) -> str:
        found.append(str(expand(text)).removeprefix("file://"))
        return text

    map_paths(config.data.settings, note)
    return found


def _forwarded(config: RunConfig) -> list[str]:
    secrets, prefixes = references_in(config.dump()), _prefixes(config)
    return sorted(
        name
        for name in os.environ
        if name in secrets or name.startswith(prefixes) or ALWAYS_FORWARDED.fullmatch(name)
    )


def _credential_files(config: RunConfig) -> dict[str, str]:
    """Variables and the files that they name. The container has another home, so all are named."""
    prefixes = _prefixes(config)
    files = {
        name: Path(text).expanduser().absolute()
        for name, text in (USUAL_FILES | dict(os.environ)).items()
        if name.startswith(prefixes) and NAMES_A_FILE.fullmatch(name)
    }
    return {name: str(path) for name, path in files.items() if path.is_file()}


def _prefixes(config: RunConfig) -> tuple[str, ...]:
    schemes = re.findall(r"(\w+)://", " ".join(_data_locations(config)))
    clouds = [PREFIXES[scheme] for scheme in schemes if scheme in PREFIXES]
    return (*clouds, "FSSPEC_") if schemes else ()

"""The four phases of a run on several nodes: as text while they happen, and in the report.

All of it is drawn from the record that result.json holds under `cluster`.
"""

from typing import Any

from trainshed.report.content import Bars, Section, Table, read_sections, write_sections
from trainshed.report.text import figure
from trainshed.runs.directory import RunDir

Record = dict[str, Any]


def checks(nodes: dict[str, Record]) -> str:
    return as_text(_machines(nodes))


def beginning(record: Record) -> str:
    train, aggregate = record["train"], record["aggregate"]
    return (
        f"Phase 1/4, distribute: the speeds on this model.\n{as_text(_speeds(record))}\n"
        f"Phase 2/4, train: {aggregate['sync']} over {train['backend']}, "
        f"with each batch divided by {train['divided_by']}."
    )


def training(record: Record) -> str:
    return f"Phase 3/4, aggregate: {_aggregation(record)}\n{as_text(_work(record))}"


def validation(record: Record) -> str:
    return f"Phase 4/4, validate: {_spread(record)}\n{as_text(_scores(record))}"


def add_to_report(run: RunDir, record: Record) -> None:
    """After the workload's sections."""
    theirs = [each for each in read_sections(run) if not each.name.startswith("cluster_")]
    write_sections(run, [*theirs, *_sections(record)])


def _sections(record: Record) -> list[Section]:
    nodes = record["train"]["nodes"]
    charts = [
        Bars(
            title=title,
            labels=list(nodes),
            values=[node[key] for node in nodes.values()],
            percent=key == "utilisation",
        )
        for title, key in (("Samples a second", "samples_per_second"), ("Busy", "utilisation"))
    ]
    groups = (
        f"From step {group['step']:,}: {', '.join(group['shares'])}."
        for group in record["train"]["groups"]
    )
    return [
        Section(name="cluster_speeds", title="The nodes", table=_speeds(record)),
        Section(
            name="cluster_work",
            title="How the nodes shared the work",
            text=" ".join([*groups, f"Aggregation: {_aggregation(record)}"]),
            charts=charts,
            table=_work(record),
        ),
        Section(
            name="cluster_validation",
            title="Validation on each node",
            text=f"Each node scored the final model on its own held-out shard: {_spread(record)}",
            table=_scores(record),
        ),
    ]


def as_text(table: Table) -> str:
    rows = [table.columns, *table.rows]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([f"  {name:<{first}}", *map(str.rjust, cells, others)]) for name, *cells in rows
    )


def size(count: float) -> str:
    for unit, least in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= least:
            return f"{count / least:.1f} {unit}"
    return f"{count:.0f} B"


def _machines(nodes: dict[str, Record]) -> Table:
    rows = [
        [
            name,
            node["versions"]["torch"],
            str(node["cores"]),
            size(node["memory_mib"] << 20),
            str(len(node["gpus"])),
            size(node["disk_free_mib"] << 20),
            f"{node['interface']} {node['address']}",
            _sent(node["shards"]) if node["shards"] else "-",
        ]
        for name, node in nodes.items()
    ]
    columns = ["node", "torch", "cores", "memory", "GPUs", "free disk", "interface", "shards sent"]
    return Table(columns=columns, rows=rows)


def _sent(shards: Record) -> str:
    return f"{shards['sent']} of {shards['files']}, {size(shards['bytes'])}"


def _speeds(record: Record) -> Table:
    """Of the latest group."""
    nodes, rows = record["distribute"]["nodes"], []
    for name, share in record["train"]["groups"][-1]["shares"].items():
        hardware = "{processes} x {device}, {precision}".format(**nodes[name])
        rows.append([name, hardware, figure(nodes[name]["speed"]), f"{share:.0%}"])
    return Table(columns=["node", "trains on", "samples/s alone", "first share"], rows=rows)


def _aggregation(record: Record) -> str:
    aggregate = record["aggregate"]
    how = "gradients were summed at every step"
    if aggregate["sync"] == "local_sgd":
        how = f"models were averaged {aggregate['rounds']:,} times"
        if (aggregate["outer_lr"], aggregate["outer_momentum"]) != (1, 0):
            how += ", with an outer step"
    return f"{how}; {size(aggregate['bytes_sent'])} sent in {aggregate['exchanges']:,} exchanges."


def _work(record: Record) -> Table:
    rows = [
        [
            name,
            f"{node['samples']:,}",
            figure(node["samples_per_second"]),
            "-" if node["utilisation"] is None else f"{node['utilisation']:.0%}",
            f"{node['waiting_seconds']:.1f} s",
            size(node["bytes_sent"]),
        ]
        for name, node in record["train"]["nodes"].items()
    ]
    return Table(columns=["node", "samples", "samples/s", "busy", "waited", "sent"], rows=rows)


def _spread(record: Record) -> str:
    mean, least, most = (figure(record["validate"][key]) for key in ("mean", "min", "max"))
    return f"the weighted mean loss is {mean}, from {least} to {most}."


def _scores(record: Record) -> Table:
    rows = [
        [name, f"{node['samples']:,}", figure(node["loss"])]
        for name, node in record["validate"]["nodes"].items()
    ]
    return Table(columns=["node", "held-out samples", "loss"], rows=rows)

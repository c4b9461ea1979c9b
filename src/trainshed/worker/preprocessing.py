"""`trainshed preprocess`: a run without a model."""

import logging
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from trainshed.contract.source import Converting, Prepared
from trainshed.files.atomic import write_json
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Emit
from trainshed.runs.provenance import Data
from trainshed.runs.status import FORMAT
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import Parts
from trainshed.worker.job import working

if TYPE_CHECKING:
    from trainshed.engine.conversion import Conversion

logger = logging.getLogger(__name__)


def bare_result(data: Data) -> dict[str, Any]:
    return {"format": FORMAT, "model": None, "data": data.summary}


def convert(
    run: RunDir, parts: Parts, prepared: Prepared, data: Data, emit: Emit, stop: StopRequest
) -> None:
    assert isinstance(parts.source, Converting)
    conversion: Conversion = parts.source.conversion(prepared)
    with working(run, parts, prepared, emit, stop) as job:
        conversion.run(job)
    if not job.ranks.is_head:
        return
    from trainshed.report.page import write_report
    from trainshed.report.summary import WIDTH

    converted = conversion.conclude(job)
    result = bare_result(data) | asdict(converted)
    write_report(run, result)
    write_json(run.result_file, result)  # last: it is what makes the run finished
    for sentence in (converted.verdict, *converted.details.get("notes", [])):
        logger.info("%s", textwrap.fill(sentence, WIDTH))

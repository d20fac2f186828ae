import json
from xml.etree import ElementTree

import nbformat

from nbdag.core.reasons.observation import FileChanged
from nbdag.core.reasons.scheduling import TaskTerminated
from nbdag.core.states import TaskState, TaskStatus
from nbdag.render.status_line import build_status_output


def test_status_output_is_small_valid_and_has_nbdag_metadata():
    output = build_status_output(
        "train", TaskStatus(TaskState.RAN, FileChanged("data/a.csv"), 1.3), notebook_id="0a"
    )
    nbformat.validate(nbformat.from_dict(output), "display_data", version=4)
    assert output["metadata"] == {"nbdag": {"task": "train", "state": "ran", "own": True, "run": 0}}
    assert len(json.dumps(output)) < 1000


def test_status_output_escapes_reason():
    status = TaskStatus(TaskState.FAILED, TaskTerminated("`<b>.csv` & <img src=x> cost $1 or $2"))
    html = build_status_output("t", status)["data"]["text/html"]
    line = ElementTree.fromstring(html)
    assert "".join(line.itertext()) == "✗ t · failed · <b>.csv & <img src=x> cost $1 or $2"
    assert line.find("button") is None

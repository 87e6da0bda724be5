import csv
import json

from allroads.config import Config
from allroads.offline.recording.inputs import read_inputs


def inputs(*paths, limit=None, large="gpt-4o", small=None, **settings):
    models = {
        "small": {"model": "gpt-4o-mini", "images": True, **(small or {})},
        "big": {"model": large, "images": True, **settings},
    }
    config = Config.model_validate(
        {"models": models, "routes": {"auto": {"sample": "small", "escalate_to": "big"}}}
    )
    return read_inputs(paths, config, config.routes["auto"], limit)


def save(path, rows, form="lines"):
    if form == "csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(
                {k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()} for row in rows
            )
    elif form == "array":
        path.write_text(json.dumps(rows, indent=2))
    else:
        path.write_text(
            "".join(json.dumps(row, indent=4 if form == "pretty" else None) + "\n" for row in rows)
        )
    return path

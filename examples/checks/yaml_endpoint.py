"""A check as an endpoint: YAML must parse, and two replies with the same data agree.

Start it with `python yaml_endpoint.py 9000`, and set `checks: [{http: "http://127.0.0.1:9000/check"}]`.
"""

import re
import sys

import uvicorn
import yaml
from fastapi import FastAPI

app = FastAPI()


@app.post("/check")
def check(given: dict):
    block = re.search(r"```ya?ml\n(.*?)```", given["reply"]["content"], re.DOTALL)
    if not block:
        return {"passed": None}  # No YAML, so this check has nothing to say.
    try:
        documents = list(yaml.safe_load_all(block[1]))
    except yaml.YAMLError as error:
        return {"passed": False, "feedback": str(error)}
    return {"passed": True, "result": yaml.safe_dump(documents, sort_keys=True)}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))

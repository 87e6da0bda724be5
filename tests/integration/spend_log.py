"""A LiteLLM callback that writes down the record from which the gateway makes each spend log."""

import json
from pathlib import Path

from litellm.integrations.custom_logger import CustomLogger


class SpendLog(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        with Path("spend.jsonl").open("a") as log:  # noqa: ASYNC230
            print(json.dumps(kwargs["standard_logging_object"], default=str), file=log)


callback = SpendLog()

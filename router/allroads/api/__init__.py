"""The HTTP server in front of the engine. Start at `app.py`, which lists the routes.

A chat request passes through `middleware.py`, then `dialects/handler.py`, which checks its key (`access.py`),
reads its body (`transport.py`) and gives it to the engine. `server.py` runs the application under uvicorn.
"""
